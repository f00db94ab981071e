//! A broker with NATS under steady load, with its memory, file handles and store over time. `tests/soak` runs it.
#![allow(clippy::expect_used, clippy::unwrap_used, reason = "a soak fails by panicking")]

use std::cell::Cell;
use std::fs;
use std::process::ExitCode;
use std::time::Duration;

use countersign_client::v1::{self, Scope};
use countersign_client::{NatsSettings, rpc};
use countersign_tests::{Broker, Calls, Nats, Setup, shell, soon};
use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};

const CALLERS: u64 = 5;
/// For each caller. A round is one request held for a person and one that rules allow.
const ROUND: Duration = Duration::from_millis(100);
const SAMPLES: u32 = 40;

#[derive(Clone, Copy)]
struct Sample {
    memory_kib: u64,
    handles: u64,
    store_kib: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let seconds: u64 = match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => Some(1200),
        [flag, seconds] if flag == "--seconds" => seconds.parse().ok().filter(|seconds| *seconds > 0),
        _ => None,
    }
    .expect("usage: tests/soak [--seconds 1200]");
    // So that the store has stopped growing before the part that is judged.
    let retention = (seconds / 10).clamp(2, 60);
    let (nats, policy) =
        (Nats::start().await, format!("deny_for = '{retention}s'\nsession_grant_for = '{retention}s'"));
    let settings = format!("retention = '{retention}s'\n[limits]\npending_per_agent = 10000");
    let broker =
        Broker::with(Setup { policy: &policy, settings: &settings, nats: Some(&nats), ..Setup::default() }).await;

    let (rounds, bus) = (Cell::new(0), nats.settings());
    let samples = tokio::select! {
        samples = sample(&broker, Duration::from_secs(seconds), &rounds) => samples,
        _ = join_all((0..CALLERS).map(|_| call(&broker, &rounds))) => return ExitCode::FAILURE,
        _ = join_all([None, Some(&bus)].map(|bus| follow(&broker, bus))) => return ExitCode::FAILURE,
        () = come_and_go(&broker) => return ExitCode::FAILURE,
    };

    let trail = rpc!(broker.admin(), operations.list_records, v1::ListRecordsRequest::default()).await.unwrap();
    let erased = trail.first - 1;
    println!("\n{} rounds, {} events, {erased} of them erased by retention", rounds.get(), trail.last);
    let verdicts = [
        is_flat("Memory KiB", &samples, |sample| sample.memory_kib, |early| early / 10),
        is_flat("File handles", &samples, |sample| sample.handles, |_| 8),
    ];
    if erased > 0 && verdicts == [true; 2] { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn every(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

async fn sample(broker: &Broker, span: Duration, rounds: &Cell<u64>) -> Vec<Sample> {
    let (process, mut ticks, mut samples) =
        (format!("/proc/{}", broker.process.id()), interval(span / SAMPLES), vec![]);
    let start = ticks.tick().await;
    println!("seconds   rounds    memory KiB  handles  store KiB");
    for _ in 0..SAMPLES {
        ticks.tick().await;
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        // Not VmRSS: the system may drop the binary's own pages at any time, which would hide a leak.
        let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next());
        let files = fs::read_dir(broker.home().join("data")).unwrap();
        let sample = Sample {
            memory_kib: memory.expect("the broker has ended").parse().unwrap(),
            handles: fs::read_dir(format!("{process}/fd")).unwrap().count() as u64,
            store_kib: files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum::<u64>() >> 10,
        };
        let Sample { memory_kib, handles, store_kib } = sample;
        println!("{:7} {:8} {memory_kib:13} {handles:8} {store_kib:10}", start.elapsed().as_secs(), rounds.get());
        samples.push(sample);
    }
    samples
}

/// Compares the medians of the second and the last quarter. The first is the warm-up.
fn is_flat(what: &str, samples: &[Sample], figure: fn(&Sample) -> u64, slack: fn(u64) -> u64) -> bool {
    let median = |quarter: usize| {
        let mut figures: Vec<_> = samples.chunks(samples.len() / 4).nth(quarter).unwrap().iter().map(figure).collect();
        let middle = figures.len() / 2;
        *figures.select_nth_unstable(middle).1
    };
    let (early, late) = (median(1), median(3));
    let is_flat = late <= early + slack(early);
    println!("{what}: {early} in the second quarter, {late} in the last: {}", if is_flat { "flat" } else { "GROWING" });
    is_flat
}

/// Each round has a new session and key, and ends its request in one of the ways that there are.
async fn call(broker: &Broker, rounds: &Cell<u64>) {
    let (agent, admin, mut ticks) = (broker.agent(), broker.admin(), every(ROUND));
    loop {
        ticks.tick().await;
        let round = rounds.replace(rounds.get() + 1);
        let (action, key) = (shell(&format!("touch {round}")), uuid::Uuid::now_v7().to_string());
        let submitted = agent.try_submit(&action, |submit| {
            (submit.session, submit.idempotency_key) = (key.clone(), key);
            submit.timeout = round.is_multiple_of(10).then(|| Duration::from_secs(1).into());
        });
        let id = submitted.await.unwrap().request.unwrap().id;
        agent.ask("ls").await;
        let wait = || rpc!(agent, approvals.wait, v1::WaitRequest { id: id.clone(), ..Default::default() });
        match round % 10 {
            // The waiter leaves, and the request expires.
            0 => drop(timeout(ROUND / 2, wait()).await),
            1 => drop(admin.deny(&id, "No.").await),
            2 => drop(rpc!(agent, approvals.cancel, v1::CancelRequest { id: id.clone() }).await.unwrap()),
            way => {
                let scope = if way == 3 { Scope::Session } else { Scope::Once };
                tokio::join!(wait(), admin.approve(&id, scope)).0.unwrap();
                let permit = agent.claim(&id, &action).await.unwrap();
                permit.report(v1::Outcome { succeeded: true, ..Default::default() }).await.unwrap();
            }
        }
    }
}

/// Follows events for a few seconds at a time, each time on a new connection.
async fn follow(broker: &Broker, bus: Option<&NatsSettings>) {
    loop {
        let mut follower = broker.admin().follow(None, bus).await.unwrap();
        for _ in 0..500 {
            soon(follower.next()).await.unwrap();
        }
    }
}

/// Connections that make one call, that leave a stream unread, that speak HTTP/1, and that say half of something.
async fn come_and_go(broker: &Broker) {
    let (address, mut ticks) = (broker.url().replace("http://", ""), every(ROUND * 2));
    loop {
        let admin = broker.admin();
        admin.pending().await.unwrap();
        let _unread = admin.approvals().watch(v1::WatchRequest::default()).await.unwrap();
        let mut open = Vec::new();
        for said in
            ["GET /metrics HTTP/1.1\r\nhost: a\r\n\r\n", "GET /signin HTTP/1.1\r\nhost: a\r\n\r\n", "POST /v1/", ""]
        {
            let mut connection = TcpStream::connect(&address).await.unwrap();
            connection.write_all(said.as_bytes()).await.unwrap();
            open.push(connection);
        }
        ticks.tick().await;
    }
}
