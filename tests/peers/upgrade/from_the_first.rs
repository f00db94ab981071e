//! From release 0.1.0 to this build, by the steps in `CHANGELOG.md`.

use std::fs;

use countersign_client::v1::{self, Basis, Cause, Role, Scope, State};
use countersign_client::{RefusalKind, rpc};
use countersign_tests::{Broker, Calls, Cluster, Nats, Run, Setup, Terminal, eventually, other_build, shell};

/// What 0.1.0 was told.
struct Past {
    token: String,
    revoked: String,
    spent: String,
    approved: String,
    pending: String,
    events: Vec<v1::Event>,
}

/// It uses the commands whose effects have changed since, so that a replay which differs breaks the hash chain.
async fn make_a_past(broker: &Broker) -> Past {
    let (token, revoked) = (broker.new_token("web", Role::Agent).await, broker.new_token("gone", Role::Agent).await);
    let (agent, admin) = (broker.client(&token), broker.admin());
    rpc!(admin, admin.revoke_token, v1::RevokeTokenRequest { id_or_name: "gone".into() }).await.unwrap();
    let (pending, approved) = (agent.hold("touch pending").await, agent.hold("touch approved").await);
    let spent = agent.hold("touch granted").await;
    for reason in ["first", "second"] {
        rpc!(admin, admin.freeze, v1::FreezeRequest { reason: reason.into(), ..Default::default() }).await.unwrap();
    }
    for id in [&approved, &spent] {
        admin.approve(id, Scope::Always).await;
    }
    rpc!(admin, admin.unfreeze, v1::UnfreezeRequest::default()).await.unwrap();
    rpc!(admin, admin.revoke_grant, v1::RevokeGrantRequest { id: approved.clone() }).await.unwrap();
    admin.deny(&agent.hold("touch denied").await, "No.").await;
    agent.ask("ls").await;
    drop(agent.claim(&spent, &shell("touch granted")).await.unwrap());
    for _ in 0..2 {
        agent.try_submit(&shell("touch granted"), |submit| submit.idempotency_key = "again".into()).await.unwrap();
    }
    Past { token, revoked, spent, approved, pending, events: admin.events().await }
}

impl Past {
    async fn goes_on_in(&self, broker: &Broker) {
        let (agent, admin) = (broker.client(&self.token), broker.admin());
        assert!(admin.events().await.starts_with(&self.events));
        broker.admin_cli(&["audit", "verify"]).finish().await.exits(0);
        assert_eq!(agent.claim(&self.spent, &shell("touch granted")).await.unwrap_err().kind(), RefusalKind::Spent);
        assert_eq!(agent.ask("touch granted").await.basis(), Basis::Grant);
        assert_eq!(agent.ask("touch denied").await.cause(), Cause::Repeated);
        assert!(broker.client(&self.revoked).try_submit(&shell("ls"), |_| {}).await.is_err());
        assert!(agent.claim(&self.approved, &shell("touch approved")).await.is_ok());
        assert_eq!(agent.hold("touch pending").await, self.pending);
        assert_eq!(admin.approve(&self.pending, Scope::Once).await.request.unwrap().state(), State::Approved);
    }
}

#[tokio::test]
async fn a_home_that_the_first_release_crashed_in_opens_whole_and_the_readmes_first_steps_work() {
    let first = crate::release("FIRST_RELEASE");
    let mut broker = Broker::launch(Setup { program: Some(&first), ..Setup::default() }).listening().await;
    let past = make_a_past(&broker).await;
    let (export, backup) = (broker.workspace().join("trail.jsonl"), broker.workspace().join("backup"));
    let old_cli = |args: &[&str]| {
        let mut command = other_build(&first, &broker.home());
        command.args(args).env("COUNTERSIGN_TOKEN", broker.admin_token());
        command
    };
    fs::write(&export, old_cli(&["audit", "export"]).finish().await.exits(0).stdout).unwrap();
    old_cli(&["backup"]).arg(&backup).finish().await.exits(0);

    // Looking at a home does not convert it.
    broker.stop().await;
    broker.cli(&["audit", "verify", "--offline"]).finish().await.exits(0);
    let last = loop {
        broker.revive().await;
        let last = broker.agent().hold(&format!("touch {}", rand::random::<u32>())).await;
        broker.kill().await;
        // It empties its journal after a second's rest.
        if broker.home().join("data/countersign.journal").metadata().unwrap().len() > 512 {
            break last;
        }
    };

    broker.install(None);
    broker.revive().await;
    past.goes_on_in(&broker).await;
    broker.cli(&["audit", "verify"]).arg(&export).finish().await.exits(0);
    for open in broker.admin().pending().await.unwrap() {
        broker.admin().deny(&open.id, "").await;
    }
    assert_eq!(broker.admin().request(&last).await.unwrap().state(), State::Denied);

    let mut run = broker.cli(&["run", "--context", "cli", "--", "touch", "done.txt"]).start();
    let mut watch = Terminal::start(&mut broker.cli(&["watch"]));
    watch.shows("touch done.txt").await;
    watch.shows("[d]eny").await;
    watch.enter("o");
    run.finish().await.exits(0);
    assert!(broker.workspace().join("done.txt").exists());

    broker.stop().await;
    broker.install(Some(&first));
    broker.serve().finish().await.exits(78).says("install a newer one");
    broker.install(None);
    broker.cli(&["restore"]).arg(&backup).finish().await.exits(0);
    broker.revive().await;
    broker.admin_cli(&["audit", "verify"]).finish().await.exits(0);
}

#[tokio::test]
async fn a_cluster_is_stopped_together_and_no_old_broker_serves_its_log_again() {
    let (first, nats) = (crate::release("FIRST_RELEASE"), Nats::start().await);
    let (settings, files) = ("[cluster]\nenabled = true", [("key", Cluster::KEY)]);
    let setup = Setup { settings, nats: Some(&nats), files: &files, program: Some(&first), ..Setup::default() };
    let mut brokers = Vec::new();
    for _ in 0..4 {
        brokers.push(Broker::launch(setup).listening().await);
    }
    let mut forgotten = brokers.pop().unwrap();
    // One has all of the past in its store, one reads it from the log, and one starts from the snapshot.
    for lagging in &mut brokers[1..] {
        lagging.kill().await;
    }
    fs::remove_dir_all(brokers[2].home().join("data")).unwrap();
    let past = make_a_past(&brokers[0]).await;
    brokers[0].stop().await;

    for broker in &mut brokers {
        broker.install(None);
        broker.revive().await;
    }
    forgotten.process.finish().await.exits(78).says("install a newer one");
    past.goes_on_in(&brokers[1]).await;
    let events = brokers[1].admin().events().await;
    for broker in &brokers {
        eventually("the same events", async || (broker.admin().events().await == events).then_some(())).await;
    }

    forgotten.serve().finish().await.exits(78).says("install a newer one");
    fs::remove_dir_all(forgotten.home().join("data")).unwrap();
    forgotten.serve().finish().await.exits(78);
    assert_eq!(brokers[0].agent().ask("ls").await.state(), State::Allowed);
}
