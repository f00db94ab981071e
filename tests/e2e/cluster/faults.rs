//! Breaks a cluster under load, in a seeded order. `FAULT_SEED` and `FAULT_ROUNDS` make a longer run.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use countersign_client::v1::{self, Decision, State};
use countersign_client::{Client, rpc};
use countersign_tests::{Calls, Cluster, Run, eventually, shell, soon};
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use super::LOG;
use super::history::History;

/// Keeps the load from taking the processor from the servers.
const PACE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillBroker,
    PauseBroker,
    WipeBroker,
    CutOffAndFreeze,
    KillNatsLeader,
    PauseNatsLeader,
}

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_nothing_happens_twice() {
    let mut random = StdRng::seed_from_u64(setting("FAULT_SEED", 1));
    let mut cluster =
        Cluster::with_relays("breaker = 1000000", "snapshot_every = 200\n[limits]\npending_per_agent = 100000").await;
    let history = RefCell::new(History::default());
    let racers: Vec<_> = (0..4).map(|_| [(); 2].map(|()| (cluster.agent(), cluster.admin()))).collect();
    let direct: Vec<_> = cluster.brokers.iter().map(|broker| broker.agent()).collect();

    let breaking = async {
        use Fault::*;
        for _ in 0..setting("FAULT_ROUNDS", 1) {
            let mut faults = [KillBroker, PauseBroker, WipeBroker, CutOffAndFreeze, KillNatsLeader, PauseNatsLeader];
            faults.shuffle(&mut random);
            for fault in faults {
                inflict(fault, random.random_range(0..3), &mut cluster, &history).await;
                recover(&mut cluster).await;
            }
        }
    };
    tokio::select! {
        () = breaking => {}
        _ = join_all(racers.iter().enumerate().map(|(number, pair)| race(number, pair, &history))) => {}
        _ = join_all(direct.iter().map(|agent| read(agent, &history))) => {}
    }

    let mut history = history.into_inner();
    let trails = async || join_all(cluster.brokers.iter().map(async |broker| broker.admin().events().await)).await;
    history.trails = eventually("quiet", async || {
        Some(trails().await).filter(|all| all.iter().all(|trail| trail.len() == all[0].len()))
    })
    .await;
    println!("{} requests, {} claims, {} events", history.stored.len(), history.claimed.len(), history.trails[0].len());
    assert_eq!(history.breaches(), [].into());
}

/// The log is trimmed every few seconds here, so a broker may fall behind it and exit. This is its supervisor.
async fn recover(cluster: &mut Cluster) {
    for broker in &mut cluster.brokers {
        eventually("a ready broker", async || {
            if !broker.process.is_running() {
                broker.process.finish().await.exits(78).says("fell behind a trim");
                broker.process = broker.serve().start();
            }
            broker.admin().approvals().who_am_i(v1::WhoAmIRequest {}).await.ok()
        })
        .await;
    }
}

/// Each fault lasts until the cluster has done some work in spite of it.
async fn inflict(fault: Fault, victim: usize, cluster: &mut Cluster, history: &RefCell<History>) {
    println!("{fault:?} {victim}");
    let progress = async || {
        let before = history.borrow().claimed.len();
        eventually(format!("progress under {fault:?}"), async || {
            (history.borrow().claimed.len() > before + 8).then_some(())
        })
        .await;
    };
    match fault {
        Fault::KillBroker | Fault::WipeBroker => {
            cluster.brokers[victim].kill().await;
            if matches!(fault, Fault::WipeBroker) {
                std::fs::remove_dir_all(cluster.brokers[victim].home().join("data")).unwrap();
            }
            progress().await;
            // `recover` waits for it, since it may fall behind a trim before it listens.
            cluster.brokers[victim].process = cluster.brokers[victim].serve().start();
        }
        Fault::PauseBroker | Fault::PauseNatsLeader => {
            let process = if matches!(fault, Fault::PauseNatsLeader) {
                &cluster.nats[cluster.leader_of(LOG).await].process
            } else {
                &cluster.brokers[victim].process
            };
            process.signal(Signal::STOP);
            progress().await;
            process.signal(Signal::CONT);
        }
        Fault::KillNatsLeader => {
            let leader = cluster.leader_of(LOG).await;
            cluster.nats[leader].kill().await;
            progress().await;
            cluster.nats[leader].revive().await;
        }
        Fault::CutOffAndFreeze => {
            let admin = cluster.brokers[(victim + 1) % 3].admin();
            cluster.set_cut_off(victim, true);
            eventually("the freeze", async || rpc!(admin, admin.freeze, v1::FreezeRequest::default()).await.ok()).await;
            let frozen = Instant::now();
            join_all(cluster.brokers.iter().map(async |broker| read_once(&broker.agent(), history).await)).await;
            history.borrow_mut().freezes.push(frozen..Instant::now());
            eventually("the thaw", async || rpc!(admin, admin.unfreeze, v1::UnfreezeRequest::default()).await.ok())
                .await;
            progress().await;
            cluster.set_cut_off(victim, false);
        }
    }
    // Two faults at once can leave NATS without a majority.
    cluster.leader_of(LOG).await;
}

/// Asks, and then races two votes and two claims. Any call may fail; what it was told must hold.
async fn race(number: usize, pair: &[(Client, Client); 2], history: &RefCell<History>) {
    for round in 0.. {
        tokio::time::sleep(PACE).await;
        let action = shell(&format!("touch {number}-{round}"));
        let submitted =
            pair[0].0.try_submit(&action, |submit| submit.idempotency_key = format!("{number}-{round}")).await;
        let Some(v1::Request { id, .. }) =
            submitted.ok().and_then(|reply| reply.request).filter(|it| it.state() == State::Pending)
        else {
            continue;
        };
        history.borrow_mut().stored.insert(id.clone());

        let rival = if round % 4 == 0 { Decision::Deny } else { Decision::Approve };
        let vote = |admin: &Client, decision: Decision| {
            let (admin, vote) =
                (admin.clone(), v1::VoteRequest { id: id.clone(), decision: decision.into(), ..Default::default() });
            async move { admin.try_vote(vote).await }
        };
        for reply in
            join_all([vote(&pair[0].1, Decision::Approve), vote(&pair[1].1, rival)]).await.into_iter().flatten()
        {
            let request = reply.request.unwrap();
            match request.votes.first() {
                Some(first) => history.borrow_mut().decided.push((id.clone(), first.decision() == Decision::Approve)),
                None => assert_eq!(request.cause(), v1::Cause::Frozen),
            }
        }
        let sent = Instant::now();
        for permit in join_all(pair.iter().map(|(agent, _)| agent.claim(&id, &action))).await.into_iter().flatten() {
            history.borrow_mut().claimed.push(permit.request().id.clone());
            history.borrow_mut().permissions.push(sent..Instant::now());
        }
    }
}

/// Keeps asking one broker for what rules allow.
async fn read(agent: &Client, history: &RefCell<History>) {
    loop {
        read_once(agent, history).await;
        tokio::time::sleep(PACE).await;
    }
}

async fn read_once(agent: &Client, history: &RefCell<History>) {
    let (sent, submit) =
        (Instant::now(), v1::SubmitRequest { action: Some(shell("ls").to_wire()), ..Default::default() });
    if soon(agent.approvals().submit(submit)).await.is_ok_and(|reply| reply.into_inner().permitted) {
        history.borrow_mut().permissions.push(sent..Instant::now());
    }
}
