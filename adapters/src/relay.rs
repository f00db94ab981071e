//! A proxy between a client on this process's standard streams and a server that it starts. Each message is one line.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use countersign_client::{Ask, CancellationToken, Client, Permit, Refusal, v1};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

const LINE_BYTES_MAX: usize = 256 << 20;
/// For a server to end once it is told to, and for the last calls to the broker.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    #[error("cannot start {0}: {1}")]
    Start(String, io::Error),
    #[error("a message is over the limit of 256 MiB")]
    TooLong,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A whole line, and who gets it.
pub enum Message {
    ToClient(Vec<u8>),
    ToServer(Vec<u8>),
}

pub fn line(json: impl ToString) -> Vec<u8> {
    (json.to_string() + "\n").into_bytes()
}

/// What a proxy does with each line and each answer of the broker. It does no I/O of its own.
pub trait Protocol {
    /// What is kept of a message while the broker decides.
    type Held;

    fn on_client_line(&mut self, line: Vec<u8>, pending: &mut Pending<Self::Held>) -> Vec<Message>;
    fn on_server_line(&mut self, line: Vec<u8>, pending: &mut Pending<Self::Held>) -> Vec<Message>;
    fn on_decision(&mut self, held: Self::Held, answer: Result<Permit, Refusal>) -> Vec<Message>;
}

type LineHandler<P> = fn(&mut P, Vec<u8>, &mut Pending<<P as Protocol>::Held>) -> Vec<Message>;
type Decided = (u64, Result<Permit, Refusal>);

/// The messages that wait for the broker.
pub struct Pending<H> {
    client: Client,
    held: HashMap<u64, (H, CancellationToken)>,
    count: u64,
    /// `None` once the client has left.
    answers: Option<mpsc::UnboundedSender<Decided>>,
    client_left: CancellationToken,
    tasks: TaskTracker,
}

impl<H> Pending<H> {
    pub fn hold(&mut self, held: H, ask: Ask) {
        let Some(answers) = self.answers.clone() else { return };
        self.count += 1;
        let (number, client, client_left) = (self.count, self.client.clone(), self.client_left.clone());
        let (withdrawal, is_pending) = (CancellationToken::new(), CancellationToken::new());
        self.held.insert(number, (held, withdrawal.clone()));
        let now_pending = is_pending.clone();
        let ask = ask.cancelled_by(withdrawal.clone()).on_pending(move |_| now_pending.cancel());
        self.tasks.spawn(async move {
            // A client that has closed its output may still read: it gets every answer that needs no person.
            let abandoned = async {
                tokio::join!(client_left.cancelled(), is_pending.cancelled());
                withdrawal.cancel();
                std::future::pending().await
            };
            let answer = tokio::select! { answer = client.gate(ask) => answer, never = abandoned => never };
            if let Some(error) = answer.as_ref().err().and_then(Refusal::error) {
                tracing::error!("{error}");
            }
            let _proxy_has_ended = answers.send((number, answer));
        });
    }

    pub fn holds(&self, matches: impl Fn(&H) -> bool) -> bool {
        self.held.values().any(|(held, _)| matches(held))
    }

    /// Cancels their requests, and drops any later answer. Returns whether there were any.
    pub fn withdraw(&mut self, matches: impl Fn(&H) -> bool) -> bool {
        let withdrawn = self.held.extract_if(|_, (held, _)| matches(held));
        withdrawn.map(|(_, (_, withdrawal))| withdrawal.cancel()).count() > 0
    }

    pub fn report(&self, permit: Permit, outcome: v1::Outcome) {
        self.tasks.spawn(async move {
            if let Err(error) = permit.report(outcome).await {
                tracing::error!("an action's outcome is not on record: {error}");
            }
        });
    }
}

/// Relays until the server ends, and returns its status. `stop` ends the server.
pub async fn run<P: Protocol>(
    protocol: P,
    client: Client,
    mut server: Command,
    stop: impl Future<Output = ()>,
) -> Result<ExitStatus, RelayError> {
    let started = server.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let program = server.as_std().get_program().to_string_lossy().into_owned();
    let mut child = started.map_err(|error| RelayError::Start(program, error))?;
    let from_server = child.stdout.take().ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?;
    let outputs = Outputs { client: Mutex::new(tokio::io::stdout()), server: Mutex::new(child.stdin.take()) };

    let (answers, mut decided) = mpsc::unbounded_channel();
    let (client_left, tasks) = (CancellationToken::new(), TaskTracker::new());
    let pending = Pending { client, held: HashMap::new(), count: 0, answers: Some(answers), client_left, tasks };
    let state = RefCell::new((protocol, pending));
    let handle = |handler: LineHandler<P>, line| {
        let (protocol, pending) = &mut *state.borrow_mut();
        handler(protocol, line, pending)
    };

    // Each direction waits only for its own reader, so a side that is slow to read holds up nothing else.
    let upstream = async {
        let mut input = BufReader::new(tokio::io::stdin());
        while let Some(line) = read_line(&mut input).await? {
            outputs.send(handle(P::on_client_line, line)).await?;
        }
        let pending = &mut state.borrow_mut().1;
        pending.answers = None;
        pending.client_left.cancel();
        Ok::<_, RelayError>(())
    };
    let decisions = async {
        while let Some((number, answer)) = decided.recv().await {
            let messages = {
                let (protocol, pending) = &mut *state.borrow_mut();
                pending.held.remove(&number).map(|(held, _)| protocol.on_decision(held, answer))
            };
            outputs.send(messages.unwrap_or_default()).await?;
        }
        *outputs.server.lock().await = None;
        Ok(())
    };
    let downstream = async {
        let mut input = BufReader::new(from_server);
        while let Some(line) = read_line(&mut input).await? {
            outputs.send(handle(P::on_server_line, line)).await?;
        }
        Ok::<_, RelayError>(())
    };

    let mut downstream = pin!(downstream);
    let ending = tokio::select! {
        relayed = &mut downstream => relayed.map(|()| GRACE),
        Err(error) = async { tokio::try_join!(upstream, decisions) } => Err(error),
        // A process that the server left behind may keep its output open.
        _ = child.wait() => timeout(GRACE, &mut downstream).await.unwrap_or(Ok(())).map(|()| GRACE),
        () = stop => Ok(Duration::ZERO),
    };

    let tasks = {
        let pending = &mut state.borrow_mut().1;
        pending.withdraw(|_| true);
        pending.tasks.clone()
    };
    tasks.close();
    if let Ok(mut input) = outputs.server.try_lock() {
        *input = None;
    }
    let grace = ending.as_ref().copied().unwrap_or_default();
    let (status, _) = tokio::join!(end(&mut child, grace), timeout(GRACE, tasks.wait()));
    ending?;
    Ok(status?)
}

/// Waits `grace` for the server to exit, then sends SIGTERM, then SIGKILL.
async fn end(child: &mut Child, grace: Duration) -> io::Result<ExitStatus> {
    for (wait, signal) in [(grace, Signal::TERM), (GRACE, Signal::KILL)] {
        if let Ok(status) = timeout(wait, child.wait()).await {
            return status;
        }
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _already_gone = kill_process(pid, signal);
        }
    }
    child.wait().await
}

async fn read_line(input: &mut BufReader<impl AsyncRead + Unpin>) -> Result<Option<Vec<u8>>, RelayError> {
    let mut line = Vec::new();
    match input.take(LINE_BYTES_MAX as u64 + 1).read_until(b'\n', &mut line).await? {
        0 => Ok(None),
        1..=LINE_BYTES_MAX => Ok(Some(line)),
        _ => Err(RelayError::TooLong),
    }
}

/// The locks are fair, so lines go out in the order in which they were decided.
struct Outputs {
    client: Mutex<tokio::io::Stdout>,
    server: Mutex<Option<tokio::process::ChildStdin>>,
}

impl Outputs {
    async fn send(&self, messages: Vec<Message>) -> io::Result<()> {
        for message in messages {
            match message {
                Message::ToClient(line) => write(&mut *self.client.lock().await, &line).await?,
                Message::ToServer(line) => {
                    if let Some(server) = &mut *self.server.lock().await {
                        // A server that has gone is noticed on its output, which may still hold its last messages.
                        let _has_gone = write(server, &line).await;
                    }
                }
            }
        }
        Ok(())
    }
}

async fn write(output: &mut (impl AsyncWrite + Unpin), line: &[u8]) -> io::Result<()> {
    output.write_all(line).await?;
    output.flush().await
}
