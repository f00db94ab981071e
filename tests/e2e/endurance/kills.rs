//! Kills a lone broker under load, at seeded moments. `KILLS` and `KILL_SEED` make a longer run.

use std::cell::RefCell;
use std::time::Duration;

use countersign_client::v1::{self, Decision, Reason, State};
use countersign_client::{Action, Client, rpc};
use countersign_tests::{Broker, Calls, Run, Setup, eventually, shell};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use crate::cluster::history::History;

const RACERS: usize = 8;

#[derive(Default)]
struct Told {
    history: History,
    spent: Vec<(String, Action)>,
}

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_nothing_is_spent_twice() {
    let (kills, seed) = (setting("KILLS", 5), setting("KILL_SEED", 1));
    let mut random = StdRng::seed_from_u64(seed);
    let (policy, settings) = ("breaker = 1000000", "[limits]\npending_per_agent = 100000");
    let env = &[("COUNTERSIGN_LOG", "warn")];
    let mut broker = Broker::with(Setup { policy, settings, env, ..Setup::default() }).await;
    let (agent, admin, told) = (broker.agent(), broker.admin(), RefCell::new(Told::default()));

    let progress = async || {
        let before = told.borrow().spent.len();
        eventually("claims", async || (told.borrow().spent.len() > before + RACERS).then_some(())).await;
    };
    let killing = async {
        for kill in 0..kills {
            progress().await;
            sleep(Duration::from_micros(random.random_range(0..300_000))).await;
            broker.kill().await;
            // Some are followed by another, while it recovers.
            if kill % 4 == 0 {
                let mut recovering = broker.serve().start();
                sleep(Duration::from_micros(random.random_range(0..100_000))).await;
                assert!(recovering.is_running(), "{}", recovering.stderr());
                recovering.kill().await;
            }
            broker.revive().await;
        }
        progress().await;
    };
    tokio::select! {
        () = killing => {}
        _ = join_all((0..RACERS).map(|number| race(number, &agent, &admin, &told))) => {}
    }

    let Told { mut history, spent } = told.into_inner();
    let spend_again = async |(id, action): &(String, Action)| {
        let claim = v1::ClaimRequest {
            id: id.clone(),
            action: Some(action.to_wire()),
            attempt: "again".repeat(4),
            ..Default::default()
        };
        assert_eq!(rpc!(agent, approvals.claim, claim).await.unwrap_err().reason(), Some(Reason::Spent), "{id}");
    };
    stream::iter(&spent).for_each_concurrent(64, spend_again).await;
    history.claimed = spent.into_iter().map(|(id, _)| id).collect();
    history.trails = vec![admin.events().await];
    assert_eq!(history.breaches(), [].into(), "KILL_SEED={seed}");
    broker.admin_cli(&["audit", "verify"]).finish().await.exits(0);
    println!(
        "{kills} kills under load and {} in recovery: {} requests, {} votes and {} claims were acknowledged and kept",
        kills.div_ceil(4),
        history.stored.len(),
        history.decided.len(),
        history.claimed.len()
    );
}

/// Asks, and then races two votes and two claims. Any call may fail; what it was told must hold.
async fn race(number: usize, agent: &Client, admin: &Client, told: &RefCell<Told>) {
    for round in 0_u64.. {
        let name = format!("{number}-{round}");
        let action = shell(&format!("touch {name}"));
        let submitted =
            agent.try_submit(&action, |submit| (submit.idempotency_key, submit.session) = (name.clone(), name));
        let Ok(v1::SubmitResponse { request: Some(request), .. }) = submitted.await else { continue };
        assert_eq!(request.state(), State::Pending);
        let id = request.id;
        told.borrow_mut().history.stored.insert(id.clone());

        let rival = if round % 4 == 0 { Decision::Deny } else { Decision::Approve };
        let vote = |decision: Decision| {
            admin.try_vote(v1::VoteRequest { id: id.clone(), decision: decision.into(), ..Default::default() })
        };
        for reply in join_all([rival, Decision::Approve].map(vote)).await.into_iter().flatten() {
            let is_approved = reply.request.unwrap().votes[0].decision() == Decision::Approve;
            told.borrow_mut().history.decided.push((id.clone(), is_approved));
        }
        for _permit in join_all([(); 2].map(|()| agent.claim(&id, &action))).await.into_iter().flatten() {
            told.borrow_mut().spent.push((id.clone(), action.clone()));
        }
    }
}
