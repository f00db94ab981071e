//! Three real, harmless actions through a real broker.

use std::io::{self, IsTerminal};
use std::path::Path;

use console::style;
use countersign_broker::{Broker, Settings};
use countersign_client::{Action, Ask, CancellationToken, Client, Config, ConfigError, Context, read_secret};
use tokio::sync::mpsc;

use crate::output::{json, print, text};
use crate::prompt::{self, Answer, Prompt};
use crate::signals::Signals;
use crate::{Exit, Failure, Global, Outcome};

const POLICY: &str = r#"
preset = "cautious"
approvers = ["admin"]

[[rule]]
name = "no deleting"
run = ["rm"]
verdict = "deny"
message = "Nothing may be deleted here."
"#;

const STEPS: [(&str, &str, &[&str]); 3] = [
    ("An agent reads a file.", "cat", &["notes.txt"]),
    ("It tries what a rule forbids.", "rm", &["notes.txt"]),
    ("It wants to change something, which takes a person.", "touch", &["done.txt"]),
];

const HOW_TO_BEGIN: &str = "
To begin for real:

  cargo install --locked --path cli       puts countersign on your PATH
  countersign init                        gates your agents, and starts your broker
  countersign watch                       answers their cards in a terminal";

struct Demo<'a> {
    agent: Client,
    person: Client,
    workspace: &'a Path,
    prompt: Option<Prompt>,
    json: bool,
}

pub async fn execute(global: &Global) -> Outcome {
    let folder = tempfile::Builder::new().prefix("countersign-demo-").tempdir()?;
    let (home, workspace) = (folder.path().join("home"), folder.path().join("workspace"));
    for (folder, file, text) in [(&home, "policy.toml", POLICY), (&workspace, "notes.txt", "Buy milk.\n")] {
        std::fs::create_dir(folder)?;
        std::fs::write(folder.join(file), text)?;
    }
    let broker = Broker::start(&home, Settings { listen: ([127, 0, 0, 1], 0).into(), ..Settings::default() }).await?;
    let client = |file| {
        let token = read_secret(&home.join(file))?;
        Client::new(&Config { url: broker.url().into(), token, ca_file: None }) as Result<_, ConfigError>
    };
    let mut demo = Demo {
        agent: client("agent.token")?,
        person: client("admin.token")?,
        workspace: &workspace,
        prompt: (io::stdin().is_terminal() && io::stdout().is_terminal() && !global.json).then(Prompt::new),
        json: global.json,
    };
    demo.say(format_args!("A broker is running at {}, in a temporary home.", broker.url()))?;
    if let Some(link) = super::serve::admin_link(&broker, &home).await {
        demo.say(format_args!("While it runs, you can answer in its inbox too: {link}"))?;
    }

    let mut signals = Signals::to_stop()?;
    let mut outcome = Ok(Exit::UNDECIDED);
    let playing = async {
        tokio::select! {
            played = demo.play() => outcome = played,
            _ = signals.next() => {}
        }
    };
    let inbox = crate::inbox::pages(&broker);
    broker.run(inbox, playing).await?;
    outcome
}

impl Demo<'_> {
    async fn play(&mut self) -> Outcome {
        for ((story, program, arguments), number) in STEPS.into_iter().zip(1..) {
            self.say(format_args!(
                "\n{}\n   $ {program} {}",
                style(format_args!("{number}. {story}")).bold(),
                arguments.join(" ")
            ))?;
            self.step(program, arguments).await?;
        }
        if self.prompt.is_none() {
            self.say("\nThere is no terminal, so nobody could be asked, and the last action failed closed.")?;
        }
        self.say(HOW_TO_BEGIN)?;
        Ok(Exit::OK)
    }

    async fn step(&mut self, program: &str, arguments: &[&str]) -> Result<(), Failure> {
        let (held, mut holds) = mpsc::unbounded_channel();
        let cancellation = CancellationToken::new();
        let ask = Ask::new(
            Action::program([program].iter().chain(arguments).copied())
                .in_project(self.workspace)
                .in_directory(self.workspace),
        )
        .context(if self.prompt.is_some() { Context::Cli } else { Context::Headless })
        .session("demo")
        .reason("To show how Countersign works.")
        .cancelled_by(cancellation.clone())
        .on_pending(move |request| drop(held.send(request.id.clone())));
        let answering = async {
            if let (Some(id), Some(prompt)) = (holds.recv().await, &mut self.prompt) {
                let request = self.person.request(&id).await?;
                let answer = tokio::select! {
                    answer = prompt.ask(&request) => answer?,
                    // The asking has ended, so it was answered in the inbox.
                    None = holds.recv() => return Ok(()),
                };
                match answer {
                    Answer::Vote(vote) => drop(prompt::cast(&self.person, vote).await?),
                    Answer::Skip | Answer::Quit => cancellation.cancel(),
                }
            }
            Ok::<_, Failure>(())
        };
        let (answer, ()) = tokio::try_join!(async { Ok(self.agent.gate(ask).await) }, answering)?;

        let request = match &answer {
            Ok(permit) => permit.request(),
            Err(refusal) => match refusal.error() {
                Some(error) => return Err(error.into()),
                None => &refusal.request().cloned().unwrap_or_default(),
            },
        };
        if self.json {
            print(json::with(request, "permitted", answer.is_ok()))?;
        }
        let state = text::status(request);
        if let Err(refusal) = &answer {
            return Ok(self.say(format_args!("   {}. The agent is told:\n   \"{refusal}\"", style(state).red()))?);
        }
        let output = std::process::Command::new(program).args(arguments).current_dir(self.workspace).output()?;
        self.say(format_args!("   {}. It ran, with {}.", style(state).green(), output.status))?;
        Ok(String::from_utf8_lossy(&output.stdout).lines().try_for_each(|line| self.say(format_args!("   {line}")))?)
    }

    fn say(&self, line: impl std::fmt::Display) -> io::Result<()> {
        if self.json { Ok(()) } else { print(line) }
    }
}
