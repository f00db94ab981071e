//! What is particular to one platform.

use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::ws::{CloseFrame, Message as Frame};
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use countersign_client::v1::{Role, Scope, State};
use countersign_tests::{Calls, Port, Run, eventually};
use ring::hmac;
use serde_json::{Value, json};

use super::fake::{Kind, ROOM, discord, feishu, slack, telegram};
use super::stage::{ANA, BEN, CY, Stage, keeps_its_secrets, running};

async fn call(port: &Port, path: &str, (headers, body): (Vec<(&str, String)>, String)) -> (u16, String) {
    #[expect(deprecated, reason = "ring is the one provider that is built in")]
    let _already_installed = rustls::crypto::ring::default_provider().install_default();
    let request =
        reqwest::Client::builder().no_proxy().build().unwrap().post(format!("http://{port}{path}")).body(body);
    let response =
        headers.into_iter().fold(request, |request, (name, value)| request.header(name, value)).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

fn signed_by_slack(secret: &str, age: u64, body: &str) -> (Vec<(&'static str, String)>, String) {
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - age;
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), format!("v0:{time}:{body}").as_bytes());
    (
        vec![
            ("x-slack-request-timestamp", time.to_string()),
            ("x-slack-signature", format!("v0={}", hex::encode(tag))),
        ],
        body.into(),
    )
}

#[tokio::test]
async fn slack_over_http_takes_only_what_is_signed_and_fresh() {
    let (stage, port, secret) = (Stage::new(Kind::Slack, "").await, Port::reserve(), "signing-s3cr3t");
    stage.write("gateway.toml", &format!("listen = \"{port}\"\n[slack]\napi_url = {:?}", stage.fake().url()));
    let secrets = [("COUNTERSIGN_SLACK_BOT_TOKEN", slack::BOT_TOKEN), ("COUNTERSIGN_SLACK_SIGNING_SECRET", secret)];
    let worker = running(stage.command().envs(secrets)).await;
    let (id, card) = stage.card("rm a").await;
    let click = |label| {
        serde_urlencoded::to_string([("payload", slack::click(ANA, &card, card.data(label)).to_string())]).unwrap()
    };

    let (allow, deny) = (click("Allow once"), click("Deny"));
    let swapped = (signed_by_slack(secret, 0, &deny).0, allow.clone());
    for forged in
        [signed_by_slack("other", 0, &allow), signed_by_slack(secret, 400, &allow), swapped, (Vec::new(), allow)]
    {
        assert_eq!(call(&port, "/slack", forged).await.0, 401);
    }
    let verification = signed_by_slack(secret, 0, r#"{"type":"url_verification","challenge":"c1"}"#);
    assert_eq!(call(&port, "/slack", verification).await, (200, r#"{"challenge":"c1"}"#.into()));
    let pending = serde_urlencoded::to_string(slack::slash(ANA, "/pending", "")).unwrap();
    eventually("the list", async || {
        call(&port, "/slack", signed_by_slack(secret, 0, &pending)).await.1.contains(&id).then_some(())
    })
    .await;

    assert_eq!(call(&port, "/slack", signed_by_slack(secret, 0, &deny)).await, (200, String::new()));
    stage.fake().closed(&card, "denied by ana").await;
    keeps_its_secrets(&worker);
}

#[tokio::test]
async fn slack_gets_a_new_socket_before_the_old_one_closes() {
    let stage = Stage::new(Kind::Slack, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let (id, card) = stage.card("rm a").await;
    fake.listeners(1).await;
    fake.state().push([Frame::text("not JSON"), Frame::text(r#"{"type":"disconnect","reason":"warning"}"#)]);
    fake.listeners(2).await;

    // The same user id in another organisation is someone else.
    let mut foreign = slack::click(ANA, &card, card.data("Allow once"));
    foreign["user"]["team_id"] = "T2".into();
    let first = fake.state().ticket(ANA);
    slack::send(&mut fake.state(), &first, "interactive", foreign);
    fake.told(ANA, "T2/U1").await;
    fake.state().sockets.remove(0);
    let ticket = fake.state().ticket(BEN);
    slack::send(&mut fake.state(), &ticket, "slash_commands", slack::slash(BEN, "/approve", &format!("{id} session")));
    fake.acknowledged(&ticket).await;
    fake.closed(&card, "approved by ben (session)").await;
}

#[tokio::test]
async fn slack_has_a_command_of_its_own_and_one_person_across_a_grid() {
    let stage = Stage::new(Kind::Slack, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let (id, card) = stage.card("rm a").await;
    fake.listeners(1).await;
    let send = |team: &str, words: &str| {
        let (mut payload, ticket) = (slack::slash(ANA, "/countersign", words), fake.state().ticket(ANA));
        (payload["team_id"], payload["enterprise_id"]) = (team.into(), "E1".into());
        slack::send(&mut fake.state(), &ticket, "slash_commands", payload);
    };
    send("T1", "");
    fake.told(ANA, "/countersign approve ID").await;
    send("T2", &format!("deny {id}"));
    fake.told(ANA, "T2/U1").await;
    send("T3", &format!("approve {id}"));
    fake.closed(&card, "approved by ana").await;
}

#[tokio::test]
async fn discord_opens_a_direct_chat_again_when_told_to_slow_down_and_then_keeps_it() {
    let stage = Stage::new(Kind::Discord, "notify = ['person:ana']").await;
    let _worker = stage.worker().await;
    for command in ["rm a", "rm b"] {
        assert_eq!(stage.card(command).await.1.chat, ANA);
    }
    assert_eq!(stage.fake().state().discord.openings, 2);
}

#[tokio::test]
async fn a_socket_takes_the_same_proxy_as_the_calls() {
    let stage = Stage::new(Kind::Slack, "").await;
    let (proxy, sockets) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Mutex::new(0)));
    let (address, platform, opened) = (proxy.local_addr().unwrap(), stage.fake().url(), sockets.clone());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = proxy.accept().await {
            let mut far = tokio::net::TcpStream::connect(platform.trim_start_matches("http://")).await.unwrap();
            let mut start = [0; 200];
            let read = near.peek(&mut start).await.unwrap();
            *opened.lock().unwrap() += u32::from(String::from_utf8_lossy(&start[..read]).contains("/socket"));
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let _worker = running(stage.command().env_remove("NO_PROXY").env("HTTP_PROXY", format!("http://{address}"))).await;
    let (_, card) = stage.card("rm a").await;
    stage.fake().click(ANA, &card, "Deny").await;
    stage.fake().closed(&card, "denied by ana").await;
    assert_eq!(*sockets.lock().unwrap(), 1);
}

#[tokio::test]
async fn telegram_ignores_other_bots_commands_anonymous_admins_and_forwards() {
    let stage = Stage::new(Kind::Telegram, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let (id, card) = stage.card("rm a").await;
    for field in ["sender_chat", "forward_origin", "via_bot"] {
        let mut message = telegram::said(ANA, &format!("/approve {id}"), None);
        message[field] = json!({ "id": -100 });
        telegram::send(&mut fake.state(), "message", message);
    }
    telegram::send(&mut fake.state(), "poll", json!(7));
    fake.say(ANA, &format!("/approve@other_bot {id}"), None).await;
    fake.say(ANA, "approve", Some(&card)).await;
    fake.say(ANA, "/pending@Countersign_Bot", None).await;
    fake.told(ANA, "Waiting for you: 1").await;
    fake.say(BEN, &format!("/deny@countersign_bot {id}"), None).await;
    fake.closed(&card, "denied by ben").await;
}

#[tokio::test]
async fn a_reason_in_telegram_may_start_with_a_path() {
    let stage = Stage::new(Kind::Telegram, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let (_, card) = stage.card("rm a").await;
    fake.deny_with_reason(BEN, &card, "/data must stay").await;
    fake.closed(&card, "denied by ben: /data must stay").await;
}

#[tokio::test]
async fn telegram_gets_no_confirmation_for_a_vote_that_is_not_stored() {
    let mut stage = Stage::new(Kind::Telegram, "").await;
    stage.configure("takeover = \"5s\"");
    let mut doomed = stage.worker().await;
    let (_, card) = stage.card("rm a").await;
    doomed.says("now listens").await;
    stage.broker.kill().await;
    // The second is fetched while the first still waits.
    tokio::join!(stage.fake().click(CY, &card, "Allow once"), async {
        eventually("a further poll", async || (stage.fake().state().telegram.polls > 1).then_some(())).await;
        stage.fake().click(ANA, &card, "Allow once").await;
    });
    stage.fake().told(ANA, "Not confirmed").await;
    doomed.kill().await;

    stage.broker.revive().await;
    let _heir = stage.worker().await;
    stage.fake().closed(&card, "approved by ana").await;
    eventually("the confirmation", async || stage.fake().state().telegram.unconfirmed.is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_command_that_is_addressed_to_someone_else_is_no_vote() {
    let stage = Stage::across(&[Kind::Feishu, Kind::Slack], "").await;
    let (lark, slack, _worker) = (&stage.fakes[0], &stage.fakes[1], stage.worker().await);
    let (id, card) = stage.card("rm a").await;
    tokio::join!(lark.listeners(1), slack.listeners(1));
    for chat_type in ["group", "p2p"] {
        let mut remark = feishu::say_to("ou_2", ANA, &format!("/approve {id}"), None);
        remark["event"]["message"]["chat_type"] = chat_type.into();
        let ticket = lark.state().ticket(ANA);
        feishu::send(&mut lark.state(), &ticket, &remark);
    }
    let (mut remark, ticket) = (slack::mention(ANA, "", None), slack.state().ticket(ANA));
    remark["event"]["text"] = format!("<@U2> approve {id}").into();
    (remark["event"]["type"], remark["event"]["channel_type"]) = ("message".into(), "im".into());
    slack::send(&mut slack.state(), &ticket, "events_api", remark);

    for fake in [lark, slack] {
        fake.say(ANA, "pending", None).await;
        fake.told(ANA, "Waiting for you: 1").await;
    }
    lark.say(BEN, &format!("/deny {id}"), None).await;
    lark.closed(&card, "denied by ben").await;
    assert_eq!(stage.request(&id).await.votes.len(), 1);
}

#[tokio::test]
async fn a_reply_without_an_id_is_no_vote_in_a_thread_that_holds_two_cards() {
    for kind in [Kind::Slack, Kind::Feishu] {
        let stage = Stage::new(kind, "").await;
        let (fake, _worker) = (stage.fake(), stage.worker().await);
        let (id, first) = stage.card("rm a").await;
        let root = if kind == Kind::Slack { slack::ts(first.id) } else { format!("om_{}", first.id) };
        stage.hold_with("rm b", |submit| submit.reply_to = format!("{}/{root}", kind.target(ROOM))).await;
        fake.message("a card in the thread", |card| card.thread == Some(first.id)).await;

        fake.say(ANA, "/approve", Some(&first)).await;
        fake.told(ANA, "Give the id").await;
        assert_eq!(stage.request(&id).await.state(), State::Pending);
    }
}

#[tokio::test]
async fn feishu_drops_frames_that_are_out_of_bounds() {
    let stage = Stage::new(Kind::Feishu, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let (id, card) = stage.card("rm a").await;
    fake.listeners(1).await;
    let allow = feishu::click(ANA, &card, card.data("Allow once"), "").to_string().into_bytes();
    let (head, tail, padding) = (&allow[..50], &allow[50..], vec![b' '; 600_000]);
    let mut many: Vec<_> = (1..100).map(|seq| feishu::part("many", 100, seq, b" ")).collect();
    many.push(feishu::part("many", 100, 0, &allow));
    fake.state().push(many);
    fake.state().push([
        Frame::binary(vec![0xff; 9]),
        feishu::part("past", 1, 1, &allow),
        feishu::part("none", 0, 0, &allow),
        feishu::part("changed", 3, 0, head),
        feishu::part("changed", 2, 1, tail),
        feishu::part("large", 3, 0, &padding),
        feishu::part("large", 3, 1, &padding),
        feishu::part("large", 3, 2, &allow),
    ]);
    let ticket = fake.state().ticket(ANA);
    feishu::send(&mut fake.state(), &ticket, &feishu::menu(ANA));
    assert!(fake.told(ANA, "Waiting for you: 1").await.contains(&id));

    fake.state().push([Frame::binary(vec![0; 2 << 20])]);
    eventually("a new connection", async || (fake.state().connections > 1).then_some(())).await;
    fake.drop_connections();
    fake.click(BEN, &card, "Deny").await;
    fake.closed(&card, "denied by ben").await;
}

#[tokio::test]
async fn a_socket_whose_pings_go_unanswered_is_replaced() {
    let stage = Stage::across(&[Kind::Feishu, Kind::Discord], "").await;
    stage.fakes.iter().for_each(|fake| fake.state().is_deaf = true);
    let _worker = stage.worker().await;
    for fake in &stage.fakes {
        eventually("a new connection", async || (fake.state().connections > 1).then_some(())).await;
    }
}

#[tokio::test]
async fn feishu_by_webhook_takes_only_what_is_encrypted_and_signed() {
    let (stage, port, key) = (Stage::new(Kind::Feishu, "").await, Port::reserve(), "key-s3cr3t");
    stage.configure(&format!("listen = \"{port}\""));
    let secrets = [
        ("COUNTERSIGN_FEISHU_ENCRYPT_KEY", key),
        ("COUNTERSIGN_FEISHU_VERIFICATION_TOKEN", feishu::VERIFICATION_TOKEN),
    ];
    let worker = running(stage.command().envs(secrets)).await;
    let (id, card) = stage.card("rm a").await;
    let unsigned = |event: &Value| (Vec::new(), feishu::seal(key, event).1);
    let verification = |token| unsigned(&json!({ "type": "url_verification", "challenge": "c1", "token": token }));
    assert_eq!(
        call(&port, "/feishu", verification(feishu::VERIFICATION_TOKEN)).await,
        (200, r#"{"challenge":"c1"}"#.into())
    );

    let allow = feishu::click(ANA, &card, card.data("Allow once"), "");
    let mut wrong_token = allow.clone();
    wrong_token["header"]["token"] = "other".into();
    let swapped = (feishu::seal(key, &json!({})).0, feishu::seal(key, &allow).1);
    let plain = (Vec::new(), allow.to_string());
    for forged in [
        verification("other"),
        unsigned(&allow),
        feishu::seal("other", &allow),
        feishu::seal(key, &wrong_token),
        swapped,
        plain,
    ] {
        assert_eq!(call(&port, "/feishu", forged).await, (401, String::new()));
    }
    assert_eq!(stage.request(&id).await.state(), State::Pending);

    let reply: Value = serde_json::from_str(&call(&port, "/feishu", feishu::seal(key, &allow)).await.1).unwrap();
    assert!(reply["toast"].is_object() && reply["card"]["data"].to_string().contains("approved by ana"), "{reply}");
    stage.fake().closed(&card, "approved by ana").await;
    assert_eq!(call(&port, "/feishu", feishu::seal(key, &allow)).await, (200, "{}".into()));
    assert_eq!(stage.fake().state().connections, 0);
    keeps_its_secrets(&worker);
}

#[tokio::test]
async fn discord_takes_slash_commands_and_starts_afresh_when_its_session_is_lost() {
    let stage = Stage::new(Kind::Discord, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let (id, card) = stage.card("rm a").await;
    eventually("slash commands", async || (fake.state().discord.commands[1]["name"] == "deny").then_some(())).await;
    // Kept open, or a heartbeat could meet a closed socket before the frame is read, and the gateway would resume.
    let old = fake.state().sockets.remove(0);
    old.send(Frame::text(r#"{"op":9,"d":false}"#)).unwrap();
    fake.listeners(1).await;
    assert_eq!(fake.state().discord.identifies, 2);
    let old = fake.state().sockets.remove(0);
    old.send(Frame::Close(Some(CloseFrame { code: 4003, reason: "Not authenticated".into() }))).unwrap();
    fake.listeners(1).await;
    assert_eq!(fake.state().discord.identifies, 3);

    let options = json!([{ "name": "reason", "value": "not today" }, { "name": "id", "value": id }]);
    let ticket = fake.state().ticket(ANA);
    discord::interact(&mut fake.state(), &ticket, ANA, 2, None, json!({ "name": "deny", "options": options }));
    fake.acknowledged(&ticket).await;
    fake.closed(&card, "denied by ana: not today").await;
}

#[tokio::test]
async fn a_webhook_is_signed_and_retried_under_one_id() {
    let calls = Arc::new(Mutex::new(Vec::<(HeaderMap, String)>::new()));
    let heard = calls.clone();
    let pager = move |headers: HeaderMap, body: String| async move {
        let mut calls = heard.lock().unwrap();
        calls.push((headers, body));
        if calls.len() == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::NO_CONTENT }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, key) = (listener.local_addr().unwrap(), [7; 32]);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(pager)).into_future());
    let stage = Stage::across(&[], r#"notify = ["webhook:pager"]"#).await;
    stage.write("pager.secret", &format!("whsec_{}\n", BASE64_STANDARD.encode(key)));
    stage.configure(&format!("[webhooks.pager]\nurl = \"http://{address}/s3cr3t\"\nsecret_file = \"pager.secret\""));
    let worker = stage.worker().await;
    let heard = async |count| {
        eventually("calls", async || Some(calls.lock().unwrap().clone()).filter(|calls| calls.len() >= count)).await
    };

    let id = stage.hold("rm a").await;
    heard(2).await;
    stage.broker.new_client("ana", Role::Person).await.approve(&id, Scope::Once).await;
    let calls = heard(3).await;
    for ((headers, body), kind) in calls.iter().zip(["request.pending", "request.pending", "request.ended"]) {
        let header = |name: &str| headers[name].to_str().unwrap();
        let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), signed.as_bytes());
        assert_eq!(header("webhook-signature"), format!("v1,{}", BASE64_STANDARD.encode(tag)));
        let body: Value = serde_json::from_str(body).unwrap();
        assert_eq!([&body["type"], &body["data"]["id"], &body["data"]["summary"]], [kind, &id, "rm a"]);
    }
    stage.broker.admin_cli(&["cancel", &id]).finish().await.exits(0);
    let calls = heard(4).await;
    let last: Value = serde_json::from_str(&calls[3].1).unwrap();
    assert_eq!([&last["type"], &last["data"]["state"]], ["request.ended", "cancelled"]);
    let ids: Vec<_> = calls.iter().map(|(headers, _)| &headers["webhook-id"]).collect();
    assert!(ids[0] == ids[1] && ids[1] != ids[2] && ids[2] != ids[3]);
    keeps_its_secrets(&worker);
}

#[tokio::test]
async fn a_webhook_first_hears_of_a_request_as_pending_even_if_it_has_a_vote() {
    let calls = Arc::new(Mutex::new(Vec::<String>::new()));
    let heard = calls.clone();
    let pager = move |body: String| async move { heard.lock().unwrap().push(body) };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(pager)).into_future());
    let stage = Stage::across(&[], "notify = [\"webhook:pager\"]\nquorum = 2").await;
    stage.write("pager.secret", &BASE64_STANDARD.encode([7u8; 32]));
    stage.configure(&format!("[webhooks.pager]\nurl = \"http://{address}\"\nsecret_file = \"pager.secret\""));
    let id = stage.hold("rm a").await;
    stage.broker.new_client("ana", Role::Person).await.approve(&id, Scope::Once).await;

    let _worker = stage.worker().await;
    let first = eventually("a call", async || calls.lock().unwrap().first().cloned()).await;
    let first: Value = serde_json::from_str(&first).unwrap();
    assert_eq!([&first["type"], &first["data"]["votes"][0]["person"]], ["request.pending", "ana"]);
}
