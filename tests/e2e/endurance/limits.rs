//! Input at and past each of the broker's limits, while its memory is capped.

use std::time::{Duration, SystemTime};

use axum::body::Body;
use countersign_client::time::timestamp;
use countersign_client::v1::{self, Role};
use countersign_tests::{Broker, Calls, Run, Setup, shell, soon};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use prost::Message;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::Command;
use tonic::Code;

use super::{SUBMIT, cycle, endpoint, frame, nested, raw_call, stalling};
use crate::inbox::http;

/// Of writable memory, touched or not. Past it an allocation fails, and the broker dies.
const MEMORY_CAP: u64 = 1 << 30;
const ACTION_BYTES: usize = 4 << 20;
const POLICY_BYTES: usize = 1 << 20;

async fn capped() -> Broker {
    // The allocator would otherwise set the whole cap aside at its start, and each core's thread takes a part.
    let env = &[("MIMALLOC_ARENA_RESERVE", "64MiB"), ("TOKIO_WORKER_THREADS", "2")];
    let broker = Broker::with(Setup { env, ..Setup::default() }).await;
    let cap = Rlimit { current: Some(MEMORY_CAP), maximum: Some(MEMORY_CAP) };
    prlimit(Pid::from_raw(broker.process.id().try_into().unwrap()), Resource::Data, cap).unwrap();
    broker
}

async fn still_serves(broker: &Broker) {
    cycle(&broker.new_client("witness", Role::Agent).await, &broker.admin()).await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.process.id())).unwrap();
    println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
}

async fn post(broker: &Broker, token: &str, call: &str, body: impl ToString) -> (u16, Value) {
    let url = format!("{}/v1/{call}", broker.url());
    let reply = soon(http().build().unwrap().post(url).bearer_auth(token).body(body.to_string()).send()).await.unwrap();
    (reply.status().as_u16(), reply.json().await.unwrap())
}

fn text(bytes: usize) -> String {
    "a".repeat(bytes)
}

/// Arguments of exactly so many bytes.
fn args_of(bytes: usize, filling: &str) -> String {
    format!(r#"{{"a":"{}"}}"#, filling.repeat(bytes - r#"{"a":""}"#.len()))
}

fn submit_of(args: String) -> v1::SubmitRequest {
    let action = v1::Action { tool: "t".into(), args, ..Default::default() };
    v1::SubmitRequest { action: Some(action), context: v1::Context::Chat.into(), ..Default::default() }
}

#[tokio::test]
async fn each_field_is_taken_at_its_limit_and_refused_one_past_it() {
    let broker = capped().await;
    let (agent, admin) = (broker.agent_token(), broker.admin_token());
    let (gateway, cron) = (broker.new_token("g", Role::Gateway).await, broker.new_token("c", Role::Cron).await);
    let (held, denied) = (broker.agent().hold("touch a").await, broker.agent().hold("touch b").await);
    let claimed = broker.agent().hold("touch c").await;
    broker.admin().approve(&claimed, v1::Scope::Once).await;
    let claim = json!({ "id": claimed, "action": shell("touch c").to_wire(), "attempt": text(16) });
    assert_eq!(post(&broker, &agent, "Claim", claim).await.0, 200);

    let action = json!({ "tool": "t", "args": "{}" });
    let submit = |field: &str, value: String| json!({ "action": action, field: value });
    let acting = |field: &str, value: String| {
        let mut action = action.clone();
        action[field] = value.into();
        json!({ "action": action })
    };
    let seconds = |count: usize| format!("{count}s");
    let past = |count: usize| timestamp(SystemTime::now() - Duration::from_secs(count as u64 + 60));
    let job = |name: usize, targets: usize, deadline: usize| {
        let (name, notify, deadline) = (format!("j{name}"), vec!["slack:C1"; targets], seconds(deadline));
        json!({ "name": name, "schedule": "@daily", "time_zone": "UTC", "notify": notify, "start_deadline": deadline })
    };
    let jobs = |jobs: Vec<Value>| json!({ "source": "s", "read_time": past(0), "jobs": jobs });
    let delivery = |count: usize| {
        let messages: Vec<_> = (0..count).map(|number| format!("{number:0256}")).collect();
        json!({ "request_id": held, "target": "t", "holder": "h", "state": "DELIVERY_STATE_POSTED", "messages": messages })
    };
    let report = |detail: String| json!({ "id": claimed, "attempt": text(16), "outcome": { "detail": detail } });

    type Case<'a> = (&'a str, &'a str, usize, &'a dyn Fn(usize) -> Value);
    let cases: &[Case<'_>] = &[
        (&agent, "Submit", 256, &|size| submit("session", text(size))),
        (&agent, "Submit", 256, &|size| submit("idempotency_key", text(size))),
        (&agent, "Submit", 256, &|size| submit("reply_to", text(size))),
        (&agent, "Submit", 32 << 10, &|size| submit("reason", "\u{1}".repeat(size))),
        (&agent, "Submit", 256, &|size| acting("tool", text(size))),
        (&agent, "Submit", 256, &|size| acting("site", text(size))),
        (&agent, "Submit", 4096, &|size| acting("cwd", format!("/{}", text(size - 1)))),
        (&agent, "Submit", 4096, &|size| acting("home", format!("/{}", text(size - 1)))),
        (&agent, "Submit", 64, &|depth| acting("args", nested(depth, ""))),
        (&agent, "Report", 32 << 10, &|size| report(text(size))),
        (&agent, "ListRequests", 256, &|size| json!({ "query": text(size) })),
        (
            &admin,
            "Vote",
            32 << 10,
            &|size| json!({ "id": denied, "decision": "DECISION_DENY", "reason": "\u{1}".repeat(size) }),
        ),
        (&admin, "CreateToken", 64, &|size| json!({ "name": text(size), "role": "ROLE_AGENT" })),
        (
            &admin,
            "CreateToken",
            100 * 365 * 86_400,
            &|span| json!({ "name": "a", "role": "ROLE_AGENT", "lifetime": seconds(span) }),
        ),
        (&admin, "SetYolo", 86_400, &|span| json!({ "agent": "a", "session": "s", "duration": seconds(span) })),
        (&admin, "GetOverview", 400, &|count| json!({ "periods": count })),
        (&admin, "GetOverview", 86_400, &|span| json!({ "period": seconds(span) })),
        (&gateway, "HoldLease", 30 * 86_400, &|span| json!({ "name": "n", "holder": "h", "duration": seconds(span) })),
        (&gateway, "RecordDelivery", 256, &delivery),
        (
            &cron,
            "MissSlots",
            1000,
            &|count| json!({ "job": "j", "schedule_times": (0..count).map(past).collect::<Vec<_>>() }),
        ),
        (&cron, "DeclareJobs", 32, &|count| jobs(vec![job(0, count, 1)])),
        (&cron, "DeclareJobs", 30 * 86_400, &|span| jobs(vec![job(0, 0, span)])),
        (&cron, "DeclareJobs", 10_000, &|count| jobs((0..count).map(|name| job(name, 0, 1)).collect())),
        (&admin, "ApplyPolicy", POLICY_BYTES, &|size| json!({ "text": "#".repeat(size) })),
        (&admin, "Freeze", 1024, &|size| json!({ "reason": text(size) })),
    ];
    for (number, (token, call, limit, body)) in cases.iter().enumerate() {
        let (status, reply) = post(&broker, token, call, body(*limit)).await;
        assert_eq!(status, 200, "case {number}, {call}: {reply}");
        let (status, reply) = post(&broker, token, call, body(limit + 1)).await;
        let names_a_limit = reply["message"].as_str().is_some_and(|it| it.contains(|c: char| c.is_ascii_digit()));
        assert!([400, 409, 413].contains(&status) && names_a_limit, "case {number}, {call}: {status} {reply:.300}");
    }

    // These are cut down, and not refused.
    let (_, page) = post(&broker, &admin, "ListJobs", json!({ "page_size": u32::MAX })).await;
    assert_eq!(page["jobs"].as_array().unwrap().len(), 1000);
    let longest = "315576000000s";
    assert_eq!(post(&broker, &agent, "Wait", json!({ "id": denied, "timeout": longest })).await.0, 200);
    assert_eq!(post(&broker, &admin, "Unfreeze", "").await.0, 200);
    let patient = json!({ "action": action, "context": "CONTEXT_CHAT", "timeout": longest });
    assert_eq!(post(&broker, &agent, "Submit", patient).await.1["request"]["state"], "STATE_PENDING");
    still_serves(&broker).await;
}

#[tokio::test]
async fn the_costliest_actions_within_the_limits_fit_and_larger_ones_are_refused() {
    let broker = capped().await;
    let items = |count: usize, item: &str| vec![item; count].join(",");
    let with_links = |count: usize| {
        let mut submit = submit_of("{}".into());
        submit.action.as_mut().unwrap().links = (0..count).map(|n| (format!("{n:07}"), "/".repeat(9))).collect();
        submit
    };
    let running =
        |command: String| v1::SubmitRequest { action: Some(shell(&command).to_wire()), ..submit_of("".into()) };
    for (submit, refusal) in [
        (submit_of(args_of(ACTION_BYTES, "\u{7f}")), None),
        (submit_of(args_of(ACTION_BYTES + 1, "a")), Some("action_bytes")),
        (submit_of(args_of(4 * ACTION_BYTES, "a")), Some("action_bytes")),
        (submit_of(nested(64, &items(100_000 - 63, "0"))), None),
        (submit_of(nested(64, &items(100_000 - 62, "0"))), Some("100000 items")),
        (submit_of(nested(2, &items(49_000, r#"{"":0}"#))), None),
        (submit_of(nested(64, &items(2_000_000, "0"))), Some("100000 items")),
        (submit_of(nested(2_000_000, "")), Some("json_depth")),
        (with_links(200_000), None),
        (with_links(ACTION_BYTES / 16), Some("action_bytes")),
        (running("a;".repeat(8 << 10) + &text(240 << 10)), None),
        (running("$(".repeat(128 << 10)), None),
        (running(format!("ls {}", text(256 << 10))), None),
    ] {
        match (broker.agent().approvals().submit(submit).await, refusal) {
            (Ok(reply), None) => assert_eq!(reply.into_inner().request.unwrap().state(), v1::State::Pending),
            (Err(status), Some(cause)) if status.code() == Code::OutOfRange && status.message().contains(cause) => {}
            (reply, _) => panic!("wanted {refusal:?}, got {reply:?}"),
        }
    }
    still_serves(&broker).await;
}

#[tokio::test]
async fn more_large_calls_at_once_than_memory_holds_are_pushed_back() {
    let broker = capped().await;
    let (channel, bearer) = (endpoint(&broker).connect_lazy(), format!("Bearer {}", broker.agent_token()));
    let headers = [("authorization", bearer.as_str())];
    let message = submit_of(args_of(ACTION_BYTES, "a")).encode_to_vec();
    let whole = frame(false, message.len(), &message);
    let mut uploads: FuturesUnordered<_> =
        (0..300).map(|_| raw_call(channel.clone(), SUBMIT, &headers, stalling(whole.clone()))).collect();
    // Three fit.
    for _ in 3..300 {
        let status = soon(uploads.next()).await.flatten().unwrap();
        assert_eq!(status.code(), Code::ResourceExhausted, "{status:?}");
    }

    // A stranger needs no token for these, and only has to announce a size.
    let stranger = endpoint(&broker).connect_lazy();
    let announce = |path| raw_call(stranger.clone(), path, &[], stalling(frame(false, ACTION_BYTES, &[])));
    for (path, code) in [("/grpc.health.v1.Health/Check", Code::OutOfRange), (SUBMIT, Code::Unauthenticated)] {
        let statuses = soon(join_all([path; 300].map(announce))).await;
        assert!(statuses.into_iter().all(|status| status.unwrap().code() == code));
    }
    still_serves(&broker).await;
}

#[tokio::test]
async fn calls_that_swell_when_they_are_read_take_turns() {
    let broker = capped().await;
    // Some 60 MB once read, and refused only at its end.
    let chain = format!("{}0{}", r#"{"":"#.repeat(50), "}".repeat(50));
    let submit = submit_of(format!(r#"{{"a":[{}],"a":0}}"#, vec![chain; 1900].join(",")));
    let agent = broker.agent();
    for reply in join_all((0..20).map(async |_| agent.approvals().submit(submit.clone()).await)).await {
        assert!(reply.unwrap_err().message().contains("duplicate key"));
    }
    still_serves(&broker).await;
}

#[tokio::test]
async fn bodies_that_are_compressed_mislabelled_or_swollen_are_refused() {
    let broker = capped().await;
    let (agent, cron) = (broker.agent_token(), broker.new_token("c", Role::Cron).await);
    let (channel, bearer) = (endpoint(&broker).connect_lazy(), format!("Bearer {agent}"));
    let file = broker.workspace().join("zeros");
    std::fs::File::create(&file).unwrap().set_len(32 << 20).unwrap();
    Command::new("gzip").arg(&file).finish().await.exits(0);
    let zipped = std::fs::read(file.with_extension("gz")).unwrap();
    let empty_jobs = [0x12, 0].repeat(2_000_000);
    const CANCEL: &str = "/countersign.v1.ApprovalService/Cancel";
    let declare = "/countersign.v1.WorkerService/DeclareJobs";

    for (path, encoding, body, code) in [
        (SUBMIT, "gzip", frame(true, zipped.len(), &zipped), Code::Unimplemented),
        (SUBMIT, "identity", frame(true, zipped.len(), &zipped), Code::InvalidArgument),
        (SUBMIT, "identity", frame(false, zipped.len(), &zipped), Code::InvalidArgument),
        (SUBMIT, "identity", frame(false, u32::MAX as usize, &[0]), Code::OutOfRange),
        (SUBMIT, "identity", frame(false, ACTION_BYTES, &[0]), Code::InvalidArgument),
        // Groups, each inside the last.
        (SUBMIT, "identity", frame(false, 1 << 20, &vec![0x7b; 1 << 20]), Code::InvalidArgument),
        (CANCEL, "identity", frame(false, empty_jobs.len(), &empty_jobs), Code::OutOfRange),
        (declare, "identity", frame(false, empty_jobs.len(), &empty_jobs), Code::PermissionDenied),
    ] {
        let headers = [("authorization", bearer.as_str()), ("grpc-encoding", encoding)];
        let status = soon(raw_call(channel.clone(), path, &headers, Body::from(body))).await.unwrap();
        assert_eq!(status.code(), code, "{status:?}");
    }

    let post_to = |path: &str| http().build().unwrap().post(broker.url() + path).bearer_auth(&agent);
    let reply = post_to("/v1/Submit").header("content-encoding", "gzip").body(zipped).send().await.unwrap();
    assert!(reply.status() == 400 && reply.text().await.unwrap().contains("compressed"));
    let signing_in = post_to("/signin").form(&[("code", text(5000))]).send().await.unwrap();
    assert_eq!(signing_in.status(), 413);

    let swollen = |count: usize| format!(r#"{{"jobs":[{}{{}}]}}"#, "{},".repeat(count));
    for (token, call, body, wanted) in [
        (&agent, "Submit", "[".repeat(1 << 20), 400),
        (&agent, "Submit", format!(r#"{{"action":{{"links":{}"#, r#"{"a":"#.repeat(100_000)), 400),
        (&agent, "Submit", " ".repeat(3 * (ACTION_BYTES + POLICY_BYTES + (64 << 10)) + 1), 413),
        (&agent, "WhoAmI", format!("{{}}{}", " ".repeat((256 << 10) - 2)), 200),
        (&agent, "WhoAmI", format!("{{}}{}", " ".repeat((256 << 10) - 1)), 413),
        (&cron, "DeclareJobs", swollen(1_000_000), 413),
    ] {
        let (status, reply) = post(&broker, token, call, body).await;
        assert_eq!(status, wanted, "{call}: {reply}");
    }

    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--http2-prior-knowledge", "--write-out", "%{http_code}", "--header"]);
    let reply = curl.arg(format!("x: {}", text(17 << 10))).arg(broker.url() + "/healthz").finish().await;
    assert_eq!(reply.stdout, "431");
    let mut connection = TcpStream::connect(broker.url().replace("http://", "")).await.unwrap();
    let endless = format!("GET /healthz HTTP/1.1\r\nx: {}", text(64 << 20));
    soon(connection.write_all(endless.as_bytes())).await.expect_err("the broker hangs up");
    still_serves(&broker).await;
}

#[tokio::test]
async fn policies_at_the_limit_load_and_hostile_ones_are_refused() {
    let mut broker = capped().await;
    let filled = |piece: &dyn Fn(usize) -> String| {
        let mut bytes = 0;
        let fits = |piece: &String| {
            bytes += piece.len();
            bytes <= POLICY_BYTES
        };
        (0..).map(piece).take_while(fits).collect::<String>()
    };
    let when = |condition: String| format!("[[rule]]\ntool = 'a'\nverdict = 'deny'\nwhen = '{condition}'\n");
    let comparison = |bytes: usize| format!(r#"tool == "{}""#, text(bytes - r#"tool == """#.len()));
    for (number, (policy, is_valid)) in [
        (filled(&|n| format!("[[rule]]\nrun = ['p{n} x']\nverdict = 'deny'\n")), true),
        (filled(&|n| format!("[[rule]]\nwrite = ['/p{n}/**/*a*b*']\nverdict = 'deny'\n")), true),
        (filled(&|n| format!("[people.p{n}]\ngroups = ['all']\n")), true),
        (filled(&|_| when(comparison(4096))), true),
        (when(comparison(4097)), false),
        (when("(".repeat(2000) + "true" + &")".repeat(2000)), false),
        ("timeout = '30d'".into(), true),
        ("timeout = '30d 1s'".into(), false),
        (format!("a = {}", "[".repeat(POLICY_BYTES - 4)), false),
        (format!("a = {}", "{a=".repeat(300_000)), false),
        (format!("{}a = 1", "a.".repeat(500_000)), false),
        (format!("{} = 1", text(POLICY_BYTES - 4)), false),
        ("\0".repeat(1000), false),
    ]
    .into_iter()
    .enumerate()
    {
        let applied = broker.admin().admin().apply_policy(v1::ApplyPolicyRequest { text: policy }).await;
        assert_eq!(applied.err().map(|status| status.code()), (!is_valid).then_some(Code::InvalidArgument), "{number}");
    }

    let file = broker.home().join("policy.toml");
    std::fs::write(&file, "#".repeat(POLICY_BYTES + 1)).unwrap();
    broker.cli(&["policy", "validate"]).finish().await.exits(78).says("1 MiB");
    std::fs::File::create(&file).unwrap().set_len(2 * MEMORY_CAP).unwrap();
    broker.process.says("over the limit").await;
    still_serves(&broker).await;
}
