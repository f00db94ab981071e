use std::collections::BTreeSet;
use std::time::Duration;

use countersign_client::v1::{EventKind, Scope, State};
use countersign_client::{Action, Ask, Context, RefusalKind};
use countersign_tests::{Broker, Calls, Run, SESSION, built, eventually, shell, soon};
use rustix::process::Signal;
use tokio::process::Command;

use super::{denying, state};

fn chat(command: &str) -> Ask {
    Ask::new(shell(command)).session(SESSION).context(Context::Chat)
}

#[tokio::test]
async fn of_two_callers_that_share_a_request_one_acts_and_the_other_asks_afresh() {
    let broker = Broker::start("").await;
    let admin = broker.admin();
    let mut callers: tokio::task::JoinSet<_> =
        [broker.agent(), broker.agent()].into_iter().map(async |agent| agent.gate(chat("touch a")).await).collect();
    eventually("a rejoin", async || admin.events().await.into_iter().find(|event| event.kind() == EventKind::Rejoined))
        .await;

    let shared = broker.next_pending().await.id;
    admin.approve(&shared, Scope::Once).await;
    assert_eq!(soon(callers.join_next()).await.unwrap().unwrap().unwrap().request().id, shared);

    admin.deny(&broker.next_pending().await.id, "").await;
    assert_eq!(soon(callers.join_next()).await.unwrap().unwrap().unwrap_err().kind(), RefusalKind::Denied);
}

#[tokio::test]
async fn a_waiting_call_rides_out_a_graceful_stop_and_a_crash() {
    let mut broker = Broker::start("").await;
    let agent = broker.agent();
    let waiter = tokio::spawn(async move { agent.gate(chat("touch a")).await });
    let id = broker.next_pending().await.id;

    broker.process.signal(Signal::TERM);
    broker.process.finish().await.exits(0);
    broker.revive().await;
    broker.crash_and_restart().await;
    broker.admin().approve(&id, Scope::Once).await;
    assert_eq!(soon(waiter).await.unwrap().unwrap().request().id, id);
}

#[tokio::test]
async fn a_dead_or_hung_broker_fails_closed_at_the_deadline() {
    for signal in [Signal::KILL, Signal::STOP] {
        let broker = Broker::start("").await;
        let (agent, id) =
            (broker.agent(), rustix::process::Pid::from_raw(broker.process.id().try_into().unwrap()).unwrap());
        let ask = chat("touch a")
            .timeout(Duration::from_secs(2))
            .on_pending(move |_| rustix::process::kill_process(id, signal).unwrap());
        let refusal = soon(agent.gate(ask)).await.unwrap_err();
        assert_eq!((refusal.kind(), refusal.request().unwrap().state()), (RefusalKind::Unreachable, State::Pending));
    }
}

#[tokio::test]
async fn patience_leaves_the_request_open_for_a_retry_to_rejoin() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let refusal = agent.gate(chat("touch a").patience(Duration::from_millis(50))).await.unwrap_err();
    assert_eq!(refusal.kind(), RefusalKind::Pending);
    let id = &refusal.request().unwrap().id;
    assert_eq!(state(&agent, id).await, State::Pending);

    broker.admin().approve(id, Scope::Once).await;
    assert_eq!(&agent.gate(chat("touch a").patience(Duration::ZERO)).await.unwrap().request().id, id);
}

#[tokio::test]
async fn each_refusal_tells_a_model_something_different_and_none_says_how_to_lift_the_gate() {
    let mut broker = Broker::start(&denying("rmdir")).await;
    let agent = broker.agent();
    let denying = async { broker.admin().deny(&broker.next_pending().await.id, "").await };
    let mut refusals = vec![
        tokio::join!(agent.gate(chat("touch a")), denying).0,
        agent.gate(chat("touch a")).await,
        agent.gate(chat("touch b").timeout(Duration::from_millis(1))).await,
        agent.gate(chat("touch c").context(Context::Cron)).await,
        agent.gate(chat("rmdir d")).await,
        broker.client("cst_wrong").gate(chat("ls")).await,
    ];
    broker.kill().await;
    refusals.push(agent.gate(chat("ls").reach_within(Duration::from_millis(100))).await);

    let texts: BTreeSet<_> = refusals.into_iter().map(|refusal| refusal.unwrap_err().to_string()).collect();
    assert_eq!(texts.len(), 7, "{texts:#?}");
    for text in texts {
        assert!(text.len() < 300, "{text}");
        assert!(
            ["yolo", "countersign ", "policy.toml", "mode", "token"].iter().all(|way| !text.contains(way)),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_link_that_is_moved_after_approval_is_another_action() {
    let broker = Broker::start("").await;
    let link = broker.workspace().join("link");
    let action = Action::write_file("link", "text").in_directory(broker.workspace());
    std::os::unix::fs::symlink("one", &link).unwrap();
    let ask = Ask::new(action.clone()).context(countersign_client::Context::Cli).patience(std::time::Duration::ZERO);
    let id = broker.agent().gate(ask).await.unwrap_err().request().unwrap().id.clone();
    broker.admin().approve(&id, Scope::Once).await;

    std::fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink("two", &link).unwrap();
    assert_eq!(broker.agent().claim(&id, &action).await.unwrap_err().kind(), RefusalKind::Failed);
}

#[tokio::test]
async fn the_examples_run() {
    let broker = Broker::start("").await;
    let example = |name: &str, token: String| {
        let mut example = Command::new(built(&format!("examples/{name}")));
        example
            .env("COUNTERSIGN_URL", broker.url())
            .env("COUNTERSIGN_TOKEN", token)
            .env("COUNTERSIGN_HOME", broker.home());
        example.current_dir(broker.workspace()).start()
    };
    let mut follow = example("follow", broker.admin_token());
    follow.says("Following").await;
    let mut gate = example("gate", broker.agent_token());
    let id = broker.next_pending().await.id;
    broker.admin().approve(&id, Scope::Once).await;

    gate.finish().await.exits(0);
    assert!(broker.workspace().join("greeting.txt").exists());
    follow.says(&format!("reported local {id}")).await;
}
