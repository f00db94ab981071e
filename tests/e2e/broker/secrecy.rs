use std::path::Path;

use countersign_client::v1::{self, EventKind, Role, Scope};
use countersign_client::{Action, Update, rpc};
use countersign_tests::{Broker, Calls, Nats, Setup, eventually, shell, soon};
use serde_json::json;

use super::denying;

const MARK: &str = "xyzzyplugh";

fn contents(folder: &Path) -> Vec<u8> {
    let read = |path: &Path| if path.is_dir() { contents(path) } else { std::fs::read(path).unwrap_or_default() };
    std::fs::read_dir(folder).unwrap().flat_map(|entry| read(&entry.unwrap().path())).collect()
}

fn holds(haystack: &[u8], needle: &str) -> bool {
    String::from_utf8_lossy(haystack).contains(needle)
}

#[tokio::test]
async fn no_action_text_or_token_lies_readable_in_the_store_on_the_bus_or_in_the_logs() {
    let nats = Nats::start().await;
    let (policy, env) = (denying(&format!("rmdir {MARK}")), [("COUNTERSIGN_LOG", "debug,countersign=trace")]);
    let broker = Broker::with(Setup { policy: &policy, nats: Some(&nats), env: &env, ..Setup::default() }).await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let mut following = admin.follow(None, Some(&nats.settings())).await.unwrap();

    agent.ask(&format!("echo {MARK}")).await;
    agent.ask(&format!("rmdir {MARK}")).await;
    agent.try_submit(&Action::tool("shell", format!("{{\"{MARK}\": {MARK}")), |_| {}).await.unwrap_err();
    admin.deny(&agent.ask_for(&Action::tool("crm.delete", json!({ MARK: MARK }))).await.id, MARK).await;
    let action = shell(&format!("touch {MARK}")).in_directory(format!("/nowhere/{MARK}"));
    let submitted =
        agent.try_submit(&action, |submit| (submit.reason, submit.idempotency_key) = (MARK.into(), MARK.into()));
    let id = submitted.await.unwrap().request.unwrap().id;
    admin.approve(&id, Scope::Always).await;
    let outcome = v1::Outcome { detail: MARK.into(), ..Default::default() };
    agent.claim(&id, &action).await.unwrap().report(outcome).await.unwrap();
    let token = broker.new_token("ana", Role::Person).await;
    rpc!(admin, admin.freeze, v1::FreezeRequest { reason: MARK.into(), ..Default::default() }).await.unwrap();

    while !matches!(soon(following.next()).await.unwrap(), Update::Event(event) if event.kind() == EventKind::Frozen) {}
    let bus =
        eventually("the bus's store", async || Some(contents(&nats.store())).filter(|bus| holds(bus, "FROZEN"))).await;
    assert!(admin.request(&id).await.unwrap().card.unwrap().body.contains(MARK));
    for (place, bytes) in
        [("store", contents(&broker.home().join("data"))), ("bus", bus), ("logs", broker.logs().into_bytes())]
    {
        assert!(holds(&bytes, "local"), "the search cannot see into the {place}");
        for secret in [MARK, &token, &broker.admin_token(), &broker.agent_token()] {
            assert!(!holds(&bytes, secret), "{secret} is in the {place}");
        }
    }
}

#[tokio::test]
async fn a_card_shows_everything_but_secrets_and_hides_no_character() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let card = async |action: Action| agent.request(&agent.ask_for(&action).await.id).await.unwrap();

    let long = card(shell(&format!("echo {} && rm -r data", "a".repeat(5000)))).await;
    assert!(
        long.card.unwrap().body.ends_with("&& rm -r data") && long.summary.len() < 1000 && long.summary.contains('…')
    );

    let call = card(Action::tool("crm.delete_contacts", json!({ "filter": "*" }))).await.card.unwrap().body;
    assert!(call.contains("filter") && call.contains('*'), "{call}");

    let curl = format!("{:?}", card(shell("curl -H 'Authorization: Bearer FAKE-0000' https://api.example.com/")).await);
    assert!(!curl.contains("FAKE-0000") && curl.contains("api.example.com"), "{curl}");

    assert!(card(shell("TOKEN=\"$(rm -r data)\" ./up.sh")).await.card.unwrap().body.contains("$(rm -r data)"));

    let name = card(Action::write_file("/nowhere/`<b><!channel>@everyone\u{202e}\u{1b}[2J", "")).await;
    let shown = serde_json::to_string(&name).unwrap();
    assert!(
        shown.contains("`<b><!channel>@everyone") && !shown.contains('\u{202e}') && !name.summary.contains('\u{1b}'),
        "{shown}"
    );
}
