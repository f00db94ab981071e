//! A caller that stalls or floods holds up only itself.

use std::cell::Cell;

use countersign_client::v1::{self, Cause, Role, State};
use countersign_client::{Action, Client, Follower, Update, rpc};
use countersign_tests::{Broker, Calls, Nats, Run, Setup, eventually, shell, soon};
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tonic::Code;

use super::{SUBMIT, cycle, endpoint, frame, nested, raw_call, raw_reply, stalling};

/// Each event is about 600 bytes.
async fn make_events(agent: &Client, count: usize) {
    let action = shell("ls").at_site("s".repeat(256));
    let ask = async |_| drop(agent.try_submit(&action, |submit| submit.session = "s".repeat(256)).await.unwrap());
    stream::iter(0..count).for_each_concurrent(16, ask).await;
}

async fn hears_a_claim(follower: &mut Follower) {
    loop {
        let Update::Event(event) = soon(follower.next()).await.unwrap() else { panic!("events were lost") };
        if event.kind() == v1::EventKind::Claimed {
            return;
        }
    }
}

#[tokio::test]
async fn a_watcher_that_stops_reading_delays_nobody_and_misses_nothing() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let narrow = endpoint(&broker).initial_stream_window_size(1024).connect_lazy();
    let stalled = Client::over(narrow, "", &broker.admin_token()).unwrap();
    let mut stalled = stalled.approvals().watch(v1::WatchRequest::default()).await.unwrap().into_inner();
    let mut reading = admin.follow(None, None).await.unwrap();
    let before = admin.events().await.len();

    // More than the 400 KiB that the server buffers for a stream.
    make_events(&agent, 1500).await;
    cycle(&agent, &admin).await;
    hears_a_claim(&mut reading).await;

    let (all, mut heard) = (admin.events().await.split_off(before), Vec::new());
    while heard.len() < all.len() {
        heard.extend(soon(stalled.message()).await.unwrap().unwrap().events);
    }
    assert!(heard == all);
}

#[tokio::test]
async fn a_nats_subscriber_that_stops_reading_delays_nobody() {
    let nats = Nats::configured("max_pending: 2MB").await;
    let broker = Broker::with(Setup { nats: Some(&nats), ..Setup::default() }).await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let mut reading = admin.follow(None, Some(&nats.settings())).await.unwrap();

    // Each event reaches it many times, so that its socket is soon full.
    let mut stalled = BufReader::new(TcpStream::connect(nats.port.to_string()).await.unwrap());
    let subscriptions: String = (0..100).map(|id| format!("SUB countersign.default.events.> {id}\r\n")).collect();
    stalled.write_all(format!("CONNECT {{\"verbose\":false}}\r\n{subscriptions}PING\r\n").as_bytes()).await.unwrap();
    let mut heard = String::new();
    while !heard.contains("PONG") {
        assert!(soon(stalled.read_line(&mut heard)).await.unwrap() > 0, "{heard}");
    }

    eventually("NATS to find the subscriber stalled", async || {
        make_events(&agent, 50).await;
        cycle(&agent, &admin).await;
        nats.process.stderr().contains("Slow Consumer").then_some(())
    })
    .await;
    hears_a_claim(&mut reading).await;
    let lag = async || rpc!(admin, operations.get_status, v1::GetStatusRequest {}).await.unwrap().bus_lag;
    eventually("every event to be published", async || (lag().await == Some(0)).then_some(())).await;
}

#[tokio::test]
async fn an_agent_that_floods_is_refused_while_others_are_served() {
    let broker = Broker::start("").await;
    let (agent, admin, flooder) = (broker.agent(), broker.admin(), broker.new_client("flooder", Role::Agent).await);
    let refusals = Cell::new(0);
    let flood = async |number: usize| {
        for round in 0_u64.. {
            let action = shell(&format!("touch {number}-{round}"));
            let reply = flooder.try_submit(&action, |_| {}).await;
            refusals
                .set(refusals.get() + usize::from(reply.is_ok_and(|it| it.request.unwrap().cause() == Cause::Limit)));
        }
    };
    let others = async {
        eventually("the flooder's limit", async || (refusals.get() > 0).then_some(())).await;
        let (mut cycles, before) = (0, refusals.get());
        while cycles < 3 || refusals.get() < before + 128 {
            cycle(&agent, &admin).await;
            cycles += 1;
        }
    };
    tokio::select! {
        () = others => {}
        _ = join_all((0..128).map(flood)) => {}
    }
    assert_eq!(admin.pending().await.unwrap().len(), 100);
}

#[tokio::test]
async fn unfinished_uploads_use_up_only_their_own_caller_s_share() {
    let broker = Broker::start("").await;
    let token = broker.new_token("flooder", Role::Agent).await;
    let (channel, bearer) = (endpoint(&broker).connect_lazy(), format!("Bearer {token}"));
    let (headers, start) = ([("authorization", bearer.as_str())], frame(false, 4 << 20, &[0; 64 << 10]));
    let mut uploads: FuturesUnordered<_> =
        (0..100).map(|_| raw_call(channel.clone(), SUBMIT, &headers, stalling(start.clone()))).collect();
    // 51 of this size fit.
    for _ in 51..100 {
        let status = soon(uploads.next()).await.flatten().unwrap();
        assert!(status.code() == Code::ResourceExhausted && status.message().contains("this caller"), "{status:?}");
    }

    let large = Action::write_file("/nowhere/a", &"a".repeat(64 << 10)).to_wire();
    let submit = v1::SubmitRequest { action: Some(large), ..Default::default() };
    broker.agent().approvals().submit(submit.clone()).await.unwrap();
    cycle(&broker.agent(), &broker.admin()).await;

    drop((uploads, channel));
    let flooder = broker.client(&token);
    eventually("its share to come back", async || flooder.approvals().submit(submit.clone()).await.ok()).await;
}

#[tokio::test]
async fn refused_requests_leave_only_so_much_of_their_cards() {
    let broker = Broker::start("[[rule]]\ntool = 'wipe'\nverdict = 'deny'").await;
    let (admin, other) = (broker.admin(), broker.new_client("other", Role::Agent).await);
    let args = nested(2, &format!("{:?}", countersign_tests::noise(1 << 20)));
    let action = Action::tool("wipe", &args);
    let refuse = async |agent: &Client| {
        let request = admin.request(&agent.ask_for(&action).await.id).await.unwrap();
        assert_eq!((request.state(), request.cause()), (State::Refused, Cause::Rule));
        request
    };

    let whole = refuse(&broker.agent()).await.card.unwrap().body.len();
    let mut kept = whole;
    let cut = loop {
        let request = refuse(&broker.agent()).await;
        if request.card.as_ref().unwrap().body.len() < whole {
            break request;
        }
        kept += whole;
        // They are counted as they are stored, which is compressed.
        assert!(kept <= 32 << 20);
    };
    assert!(kept > 16 << 20);
    let card = cut.card.unwrap();
    assert!(card.body == cut.summary && card.findings[0].contains("Only this summary"), "{card:?}");

    assert_eq!(refuse(&other).await.card.unwrap().body.len(), whole);
    let held = broker.agent().ask_for(&Action::tool("keep", &args)).await;
    assert!(admin.request(&held.id).await.unwrap().card.unwrap().body.len() >= whole);
    assert_eq!(admin.try_approve(&cut.id, v1::Scope::Always).await.unwrap().result(), v1::VoteResult::Lost);
    broker.admin_cli(&["audit", "verify"]).finish().await.exits(0);
}

#[tokio::test]
async fn replies_that_are_not_read_hold_up_only_their_own_caller() {
    let broker = Broker::start("").await;
    let token = broker.new_token("flooder", Role::Agent).await;
    let flooder = broker.client(&token);
    let id = flooder.ask_for(&Action::write_file("/nowhere/a", &"\x7f".repeat(100_000))).await.id;
    let get = v1::GetRequestRequest { id, min_cursor: None };
    let narrow = endpoint(&broker).initial_stream_window_size(1024).connect_lazy();
    let (bearer, message) = (format!("Bearer {token}"), prost::Message::encode_to_vec(&get));
    let mut unread = Vec::new();
    for _ in 0..4 {
        let (path, body) = ("/countersign.v1.ApprovalService/GetRequest", frame(false, message.len(), &message));
        unread.push(raw_reply(narrow.clone(), path, &[("authorization", &bearer)], body.into()).await);
    }

    let status = flooder.approvals().get_request(get.clone()).await.unwrap_err();
    assert!(status.message().contains("has not read"), "{status:?}");
    cycle(&broker.agent(), &broker.admin()).await;
    broker.admin().request(&get.id).await.unwrap();
    drop(unread);
    flooder.request(&get.id).await.unwrap();
}

#[tokio::test]
async fn costly_actions_hold_up_only_their_own_caller() {
    let rule = |number| format!("[[rule]]\nwrite = 'private-{number}'\nverdict = 'ask'\n");
    let broker = Broker::start(&(0..1000).map(rule).collect::<String>()).await;
    let flooder = broker.new_client("flooder", Role::Agent).await;
    let (costly, answered) = (shell(&"cp $a $b;".repeat(1000)), Cell::new(0));
    let flood = join_all((0..50).map(async |_| {
        drop(flooder.try_submit(&costly, |_| {}).await);
        answered.set(answered.get() + 1);
    }));
    let others = async {
        eventually("the flood", async || (answered.get() > 0).then_some(())).await;
        cycle(&broker.agent(), &broker.admin()).await;
    };
    tokio::select! {
        () = others => {}
        _ = flood => panic!("the others had to wait for the whole flood"),
    }
}
