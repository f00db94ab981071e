use countersign_client::v1::{self, Reason, Scope, State};
use countersign_client::{Action, Context, Error, rpc};
use countersign_tests::{Broker, Calls, Run, Setup, TIMEOUT, eventually, shell};
use futures_util::future::join_all;
use tonic::Code;

use super::reason;

#[tokio::test]
async fn a_bad_submit_is_refused_by_its_cause_with_the_right_status() {
    let broker = Broker::start("mode = \"off\"").await;
    let agent = broker.agent();
    let args = |args: String| move |submit: &mut v1::SubmitRequest| submit.action.as_mut().unwrap().args = args.clone();
    let nested = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let sized = |bytes| format!("{{\"a\":\"{}\"}}", "x".repeat(bytes));
    type Change = Box<dyn Fn(&mut v1::SubmitRequest)>;
    let cases: [(Change, Code, &str); 14] = [
        (Box::new(|submit| submit.action = None), Code::InvalidArgument, "`action`"),
        (Box::new(|submit| submit.action.as_mut().unwrap().tool.clear()), Code::InvalidArgument, "action.tool"),
        (Box::new(|submit| submit.action.as_mut().unwrap().cwd = "here".into()), Code::InvalidArgument, "absolute"),
        (Box::new(args("{".into())), Code::InvalidArgument, "JSON"),
        (Box::new(args("[]".into())), Code::InvalidArgument, "object"),
        (Box::new(args(r#"{"command":"ls","command":"rm x"}"#.into())), Code::InvalidArgument, "key"),
        (Box::new(args(nested)), Code::OutOfRange, "64"),
        (Box::new(args(sized(4 << 20))), Code::OutOfRange, "4194304"),
        (Box::new(args(sized(6 << 20))), Code::OutOfRange, "limit"),
        (Box::new(|submit| submit.context = 99), Code::InvalidArgument, "`context`"),
        (Box::new(|submit| submit.session = "a\nb".into()), Code::InvalidArgument, "`session`"),
        (Box::new(|submit| submit.session = "a\u{202e}b".into()), Code::InvalidArgument, "`session`"),
        (Box::new(|submit| submit.reason = "x".repeat(40_000)), Code::OutOfRange, "`reason`"),
        (Box::new(|submit| submit.timeout.get_or_insert_default().seconds = -1), Code::InvalidArgument, "`timeout`"),
    ];
    for (change, code, cause) in cases {
        let mut submit = v1::SubmitRequest { action: Some(shell("ls").to_wire()), ..Default::default() };
        change(&mut submit);
        let status = agent.approvals().submit(submit).await.unwrap_err();
        assert!(
            status.code() == code && status.message().contains(cause),
            "wanted {code:?} about {cause}, got {status:?}"
        );
    }
    assert_eq!(agent.events().await, []);
}

#[tokio::test]
async fn other_bad_calls_get_the_right_status() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let id = agent.hold("touch a").await;
    let vote = |id: &str, decision, scope| v1::VoteRequest { id: id.into(), decision, scope, ..Default::default() };

    for (client, vote, code) in [
        (&admin, vote(&id, 0, 0), Code::InvalidArgument),
        (&admin, vote(&id, 7, 0), Code::InvalidArgument),
        (&admin, vote(&id, 1, 7), Code::InvalidArgument),
        (&admin, vote("", 1, 0), Code::InvalidArgument),
        (&admin, vote("latest", 1, 0), Code::NotFound),
        (&admin, vote("c99900000", 1, 0), Code::NotFound),
        (&agent, vote(&id, 1, 0), Code::PermissionDenied),
        (&broker.client("none"), vote(&id, 1, 0), Code::Unauthenticated),
    ] {
        assert_eq!(client.approvals().vote(vote.clone()).await.unwrap_err().code(), code, "{vote:?}");
    }
    assert_eq!(super::state(&agent, &id).await, State::Pending);

    let guessable =
        v1::ClaimRequest { id, action: Some(shell("touch a").to_wire()), attempt: "1".into(), ..Default::default() };
    assert_eq!(reason(rpc!(agent, approvals.claim, guessable).await), Reason::Invalid);
    let list = v1::ListRequestsRequest { page_token: "?".into(), ..Default::default() };
    assert_eq!(reason(admin.requests(list).await), Reason::Invalid);
}

#[tokio::test]
async fn the_largest_action_is_held_shown_whole_and_claimed() {
    let broker = Broker::start("").await;
    let content = "line\n".repeat(690_000) + "the end";
    let action = Action::write_file("/nowhere/big", &content);
    let (agent, admin) = (broker.agent(), broker.admin());
    let deadline = tokio::time::Instant::now() + TIMEOUT * 3;
    let submit = v1::SubmitRequest {
        action: Some(action.to_wire()),
        context: Context::Chat.into(),
        idempotency_key: "large".into(),
        ..Default::default()
    };
    let id = rpc!(agent, approvals.submit, submit, deadline).await.unwrap().request.unwrap().id;

    let shown =
        rpc!(admin, approvals.get_request, v1::GetRequestRequest { id: id.clone(), min_cursor: None }, deadline).await;
    assert!(shown.unwrap().request.unwrap().card.unwrap().body.contains("the end"));
    admin.approve(&id, Scope::Once).await;
    let claim = v1::ClaimRequest { id, action: Some(action.to_wire()), attempt: "a".repeat(16), ..Default::default() };
    assert!(rpc!(agent, approvals.claim, claim, deadline).await.unwrap().permitted);
}

#[tokio::test]
async fn two_numbers_that_differ_never_share_an_approval() {
    let broker = Broker::start("").await;
    let pay = |args: &str| Action::tool("pay", args).in_directory("/nowhere");
    let id = broker.agent().ask_for(&pay(r#"{"to":"a","amount":9007199254740992}"#)).await.id;
    broker.admin().approve(&id, Scope::Once).await;
    assert!(broker.agent().claim(&id, &pay(r#"{"to":"a","amount":9007199254740993}"#)).await.is_err());
    assert!(broker.agent().claim(&id, &pay(r#"{ "amount": 9007199254740992, "to": "a" }"#)).await.is_ok());
}

#[tokio::test]
async fn a_full_queue_pushes_askers_back_and_lets_people_through() {
    let broker = Broker::with(Setup { settings: "[limits]\nqueue_bytes = 1", ..Setup::default() }).await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let id = agent.hold("touch a").await;
    let flood = async || {
        let submit = v1::SubmitRequest { action: Some(shell("ls").to_wire()), ..Default::default() };
        let replies = join_all((0..32).map(async |_| agent.approvals().submit(submit.clone()).await)).await;
        replies.into_iter().find_map(Result::err)
    };
    let (status, vote) = tokio::join!(eventually("push-back", flood), admin.approve(&id, Scope::Once));
    assert!(status.code() == Code::ResourceExhausted && status.message().contains("queue"), "{status:?}");
    assert_eq!(vote.result(), v1::VoteResult::Counted);
    assert!(agent.claim(&id, &shell("touch a")).await.is_ok());
}

#[tokio::test]
async fn lists_come_in_pages_that_miss_and_repeat_nothing() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let mut ids = Vec::new();
    for number in 0..7 {
        ids.push(agent.hold(&format!("touch {number}")).await);
    }
    for (states, newest_first) in [(vec![], false), (vec![State::Pending.into()], true)] {
        let filter = v1::ListRequestsRequest { states, newest_first, page_size: 3, ..Default::default() };
        assert_eq!(rpc!(agent, approvals.list_requests, filter.clone()).await.unwrap().requests.len(), 3);
        assert_eq!(
            agent.requests(filter).await.unwrap().into_iter().map(|request| request.id).collect::<Vec<_>>(),
            ids
        );
        ids.reverse();
    }
}

#[tokio::test]
async fn a_read_waits_for_its_minimum_cursor_or_says_that_it_cannot() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let now = agent.try_submit(&shell("touch a"), |_| {}).await.unwrap().cursor.unwrap();
    let list = async |ahead| {
        let min_cursor = Some(v1::Cursor { sequence: now.sequence + ahead, ..now });
        agent
            .call_once(agent.approvals().list_requests(v1::ListRequestsRequest { min_cursor, ..Default::default() }))
            .await
    };
    assert_eq!(list(0).await.unwrap().requests.len(), 1);
    assert!(matches!(list(1).await, Err(Error::Unreachable { cause, .. }) if cause.contains("min_cursor")));
}

#[tokio::test]
async fn the_command_line_has_an_exit_code_for_each_kind_of_mistake() {
    let broker = Broker::start("").await;
    std::fs::write(broker.workspace().join("big.json"), format!("{{\"a\":\"{}\"}}", "x".repeat(6 << 20))).unwrap();
    for (args, code, cause) in [
        (&["ask", "--tool", "t", "--args", "{"][..], 65, "JSON"),
        (&["ask", "--tool", "t", "--args", "@absent.json"], 65, "absent.json"),
        (&["ask", "--tool", "t", "--args", "@big.json"], 65, "action_bytes"),
        (&["show", "b2k7x9qm"], 65, "no request"),
        (&["run", "--context", "friendly", "--", "ls"], 2, "headless"),
        (&["run", "--timeout", "soon", "--", "ls"], 2, "--timeout"),
        (&["run"], 2, "PROGRAM"),
        (&["--profile", "../x", "list"], 78, "profile"),
        (&["--profile", "other", "list"], 78, "no token"),
    ] {
        broker.cli(args).finish().await.exits(code).says(cause);
    }
    assert_eq!(broker.cli(&["show", "nonsense", "--json"]).finish().await.json()["error"]["reason"], "not_found");
}
