use countersign_client::v1::{self, Cause, EventKind, Scope, State, VoteResult};
use countersign_client::{Action, Ask, Context, Permit, rpc, verify};
use countersign_tests::{Broker, Calls, Cluster, Nats, TIMEOUT, eventually, refund, shell, soon};
use futures_util::StreamExt;
use futures_util::future::join_all;
use rustix::process::Signal;

use super::{LOG, LOG_SUBJECT, jetstream, member};

#[tokio::test]
async fn any_broker_serves_any_call_and_races_across_them_have_one_winner() {
    let cluster = Cluster::start("", "").await;
    let [first, second, third] = &cluster.brokers[..] else { unreachable!() };
    let id = first.agent().hold("touch a").await;
    second.admin().approve(&id, Scope::Once).await;
    assert_eq!(third.agent().claim(&id, &shell("touch a")).await.unwrap().request().state(), State::Claimed);

    let id = first.agent().hold("touch b").await;
    let racers = || cluster.brokers.iter().cycle().take(63);
    let votes = join_all(racers().map(async |broker| broker.admin().approve(&id, Scope::Once).await.result())).await;
    assert!(votes.iter().filter(|result| **result == VoteResult::Counted).count() <= 1);
    let claims = join_all(racers().map(async |broker| broker.agent().claim(&id, &shell("touch b")).await)).await;
    assert_eq!(claims.iter().filter(|claim| claim.is_ok()).count(), 1);
    let kinds: Vec<_> =
        third.admin().events().await.iter().filter(|event| event.request_id == id).map(v1::Event::kind).collect();
    assert_eq!(kinds, [EventKind::Pending, EventKind::Approved, EventKind::Claimed]);

    let granted = first.agent().hold("touch x").await;
    second.admin().approve(&granted, Scope::Always).await;
    drop(first.agent().claim(&granted, &shell("touch x")).await.unwrap());
    rpc!(first.admin(), admin.revoke_grant, v1::RevokeGrantRequest { id: granted }).await.unwrap();
    second.admin().approve(&first.agent().hold("touch y").await, Scope::Always).await;
    third.agent().hold("touch x").await;

    // Larger than a NATS message.
    let action = Some(Action::tool("upload", serde_json::json!({ "text": "word ".repeat(250_000) })).to_wire());
    let large = v1::SubmitRequest { action, idempotency_key: "large".into(), ..Default::default() };
    let (agent, admin, deadline) = (first.agent(), third.admin(), tokio::time::Instant::now() + TIMEOUT * 3);
    let id = rpc!(agent, approvals.submit, large, deadline).await.unwrap().request.unwrap().id;
    let shown = rpc!(admin, approvals.get_request, v1::GetRequestRequest { id, min_cursor: None }, deadline).await;
    assert!(shown.unwrap().request.unwrap().card.unwrap().body.len() > 1_250_000);
}

#[tokio::test]
async fn losing_a_broker_fails_no_call_and_loses_no_event_or_deadline() {
    let mut cluster = Cluster::start("", "").await;
    let (agent, admin, bus) = (cluster.agent(), cluster.admin(), cluster.jetstream().await);
    let mut expiries = bus.client().subscribe("countersign.default.events.expired.local").await.unwrap();

    // Each in turn, so that one of them is the leader and one is in use.
    for (index, signal) in [Signal::KILL, Signal::STOP, Signal::KILL].into_iter().enumerate() {
        let (command, waiter) = (format!("touch {index}"), agent.clone());
        let waiter = tokio::spawn(async move { waiter.gate(Ask::new(shell(&command)).context(Context::Chat)).await });
        let id = cluster.brokers[index].next_pending().await.id;
        let brief = |submit: &mut v1::SubmitRequest| submit.timeout = Some(std::time::Duration::from_secs(1).into());
        let lapsing =
            cluster.brokers[index].agent().try_submit(&shell("touch late"), brief).await.unwrap().request.unwrap();
        cluster.brokers[index].process.signal(signal);

        admin.approve(&id, Scope::Once).await;
        assert_eq!(soon(waiter).await.unwrap().unwrap().request().id, id);
        while !String::from_utf8_lossy(&soon(expiries.next()).await.unwrap().payload).contains(&lapsing.id) {}
        cluster.brokers[index].crash_and_restart().await;
    }

    let count = admin.events().await.len() as u64;
    let published = async || {
        bus.get_stream("countersign-default-events").await.ok().map(|stream| stream.cached_info().state.messages)
    };
    eventually("every event, once", async || (published().await == Some(count)).then_some(())).await;
}

#[tokio::test]
async fn a_broker_that_is_cut_off_permits_nothing_after_a_freeze_and_is_not_ready() {
    let cluster = Cluster::with_relays("", "").await;
    let (lonely, admin) = (cluster.brokers[0].agent(), cluster.brokers[1].admin());
    assert_eq!(lonely.ask("ls").await.state(), State::Allowed);

    cluster.set_cut_off(0, true);
    rpc!(admin, admin.freeze, v1::FreezeRequest::default()).await.unwrap();
    let submit = v1::SubmitRequest { action: Some(shell("ls").to_wire()), ..Default::default() };
    assert!(lonely.approvals().submit(submit).await.unwrap_err().message().contains("cut off"));
    let channel = tonic::transport::Channel::from_shared(cluster.brokers[0].url()).unwrap().connect_lazy();
    let health = tonic_health::pb::health_client::HealthClient::new(channel)
        .check(tonic_health::pb::HealthCheckRequest::default())
        .await;
    assert_eq!(
        health.unwrap().into_inner().status(),
        tonic_health::pb::health_check_response::ServingStatus::NotServing
    );
    assert_eq!(cluster.agent().ask("ls").await.cause(), Cause::Frozen);

    cluster.set_cut_off(0, false);
    cluster.until_ready().await;
    assert_eq!(lonely.ask("ls").await.cause(), Cause::Frozen);
}

#[tokio::test]
async fn a_forged_or_repeated_message_changes_nothing_and_the_log_holds_no_readable_text() {
    let nats = Nats::start().await;
    let broker = member(&nats, "").listening().await;
    let (admin, jetstream) = (broker.admin(), jetstream(&nats).await);
    broker.agent().hold("touch xyzzy").await;
    rpc!(admin, admin.freeze, v1::FreezeRequest::default()).await.unwrap();
    rpc!(admin, admin.unfreeze, v1::UnfreezeRequest::default()).await.unwrap();
    let before = admin.events().await;

    let log = jetstream.get_stream(LOG).await.unwrap();
    for sequence in 1..=log.cached_info().state.last_sequence {
        let mut payload = log.get_raw_message(sequence).await.unwrap().payload.to_vec();
        assert!(["xyzzy", "local"].iter().all(|text| !String::from_utf8_lossy(&payload).contains(text)));
        for _ in ["as it was", "altered"] {
            jetstream.publish(LOG_SUBJECT, payload.clone().into()).await.unwrap().await.unwrap();
            *payload.last_mut().unwrap() ^= 1;
        }
    }
    assert_eq!(admin.events().await, before);
}

#[tokio::test]
async fn every_broker_knows_how_far_the_bus_lags() {
    let nats = Nats::start().await;
    let brokers = [member(&nats, "").listening().await, member(&nats, "").listening().await];
    let all_report = async |lag| {
        for admin in brokers.iter().map(Broker::admin) {
            let status = async || rpc!(admin, operations.get_status, v1::GetStatusRequest {}).await.unwrap();
            eventually(format!("a lag of {lag}"), async || (status().await.bus_lag == Some(lag)).then_some(())).await;
        }
    };
    brokers[0].agent().hold("touch a").await;
    all_report(0).await;

    let jetstream = jetstream(&nats).await;
    let mut config = jetstream.get_stream("countersign-default-events").await.unwrap().cached_info().config.clone();
    config.max_message_size = 1;
    jetstream.update_stream(config).await.unwrap();
    brokers[0].agent().hold("touch b").await;
    all_report(1).await;
}

/// A suspended host is played by stopping the broker, and taking that time off its monotonic clock.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_broker_whose_host_was_suspended_during_a_freeze_permits_nothing() {
    use countersign_tests::{Run, repository};

    let mut nats = Nats::start().await;
    let (steady, mut sleeper) = (member(&nats, "").listening().await, member(&nats, "").listening().await);
    let (library, slept) = (sleeper.workspace().join("suspend.so"), sleeper.workspace().join("slept"));
    let mut compile = tokio::process::Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o"]).arg(&library).arg(repository().join("tests/e2e/cluster/suspend.c"));
    compile.finish().await.exits(0);
    sleeper.kill().await;
    sleeper.process = sleeper.serve().env("LD_PRELOAD", &library).env("SLEPT_FILE", &slept).start();
    sleeper.process.says("is listening on").await;
    let agent = sleeper.agent();
    assert_eq!(agent.ask("ls").await.state(), State::Allowed);

    sleeper.process.signal(Signal::STOP);
    let asleep = std::time::Instant::now();
    // Or the freeze would wait in its socket, to be read on waking.
    nats.kill().await;
    nats.revive().await;
    let admin = steady.admin();
    rpc!(admin, admin.freeze, v1::FreezeRequest::default(), tokio::time::Instant::now() + TIMEOUT).await.unwrap();
    nats.kill().await;
    std::fs::File::create(&slept).unwrap().set_len(asleep.elapsed().as_secs() + 1).unwrap();
    sleeper.process.signal(Signal::CONT);

    let submit = v1::SubmitRequest { action: Some(shell("ls").to_wire()), ..Default::default() };
    assert!(sleeper.agent().approvals().submit(submit).await.unwrap_err().message().contains("cut off"));
}

#[tokio::test]
async fn callers_that_race_across_brokers_share_one_budget_and_one_key_for_receipts() {
    let policy = "[[rule]]\nname = 'small'\ntool = 'refund'\nverdict = 'allow'\nlimit = { sum = 'args.amount', max = 2.3, per = '1d' }";
    let cluster = Cluster::start(policy, "").await;
    let racers = cluster.brokers.iter().cycle().take(64);
    let ask = || Ask::new(refund("0.1")).reach_within(TIMEOUT);
    let answers = join_all(racers.map(async |broker| broker.agent().gate(ask()).await)).await;
    let keys = cluster.agent().receipt_keys().await.unwrap();
    let receipt = |permit: Permit| verify(permit.receipt(), "refund", &refund("0.1").to_wire().args, &keys).unwrap();
    let ids: std::collections::BTreeSet<_> = answers.into_iter().flatten().map(|permit| receipt(permit).id).collect();
    assert_eq!(ids.len(), 23);
}
