//! With ES256 tokens signed here. `tests/peers/kubernetes` has RS256 ones from a real API server.

use countersign_client::v1::{self, Reason, Role, State};
use countersign_client::{Error, rpc};
use countersign_tests::{Broker, Calls, Run, Setup, Signer, eventually, unix_time as now};
use serde_json::json;

const SETTINGS: &str = r#"
[service_accounts]
issuer = "https://cluster.test"
audience = "countersign"
site = "prod"
jwks_file = "keys.json"
"#;
const POLICY: &str = "[agents.web]\nservice_accounts = [\"shop/deployer\"]\n";

fn cluster(key_id: &'static str) -> Signer {
    let claims =
        json!({ "iss": "https://cluster.test", "aud": ["countersign"], "sub": "system:serviceaccount:shop:deployer" });
    Signer::new(key_id, claims)
}

async fn trusting(issuer: &Signer) -> Broker {
    let files = [("keys.json", &*issuer.jwks())];
    Broker::with(Setup { policy: POLICY, settings: SETTINGS, files: &files, ..Setup::default() }).await
}

pub async fn who_is(broker: &Broker, token: &str) -> Result<v1::WhoAmIResponse, Error> {
    let deadline = tokio::time::Instant::now() + countersign_tests::TIMEOUT;
    rpc!(broker.client(token), approvals.who_am_i, v1::WhoAmIRequest {}, deadline).await
}

pub async fn assert_turned_away(broker: &Broker, token: &str, why: &str) {
    let error = who_is(broker, token).await.unwrap_err();
    assert!(error.reason() == Some(Reason::Unauthenticated) && error.to_string().contains(why), "{why}: {error}");
}

#[tokio::test]
async fn an_account_is_the_agent_that_policy_says_for_as_long_as_it_says_so() {
    let issuer = cluster("a");
    let (broker, token) = (trusting(&issuer).await, issuer.token(json!({ "aud": "countersign" })));
    let me = who_is(&broker, &token).await.unwrap();
    assert_eq!((me.name.as_str(), me.role(), me.site.as_str()), ("web", Role::Agent, "prod"));

    let request = broker.client(&token).ask("touch a").await;
    assert_eq!((request.state(), request.agent.as_str()), (State::Pending, "web"));
    broker.cli_as(&token, &["approve", &request.id]).finish().await.says("may not call");

    broker.apply_policy("").await;
    assert_turned_away(&broker, &token, "no agent in the policy has \"shop/deployer\"").await;
    assert!(!broker.logs().contains(&token));
}

#[tokio::test]
async fn a_token_with_any_flaw_is_turned_away() {
    let issuer = cluster("a");
    let broker = trusting(&issuer).await;
    let headed = |header| issuer.token_with(header, json!({}));
    let (good, other) = (issuer.token(json!({})), issuer.token(json!({ "exp": now() + 7200 })));
    let (unsigned, other_signature) = (good.rsplit_once('.').unwrap().0, other.rsplit_once('.').unwrap().1);
    for (token, why) in [
        (issuer.token(json!({ "iss": "https://other.test" })), "another issuer"),
        (issuer.token(json!({ "aud": ["https://cluster.test"] })), "another audience"),
        (issuer.token(json!({ "aud": null })), "another audience"),
        (issuer.token(json!({ "exp": now() - 1 })), "has expired"),
        (issuer.token(json!({ "exp": null })), "lacks iss, sub, iat or exp"),
        (issuer.token(json!({ "nbf": now() + 3000 })), "not valid yet"),
        (issuer.token(json!({ "sub": "shop:deployer" })), "no agent in the policy"),
        (issuer.token(json!({ "sub": "system:serviceaccount:other:deployer" })), "no agent in the policy"),
        (issuer.token(json!({ "padding": "x".repeat(7000) })), "over the limit"),
        (headed(json!({ "alg": "none", "kid": "a" })), "RS256 or ES256"),
        (headed(json!({ "alg": "HS256", "kid": "a" })), "RS256 or ES256"),
        (headed(json!({ "alg": "ES256", "kid": "a", "crit": ["x"] })), "not supported"),
        (headed(json!({ "alg": "RS256", "kid": "a" })), "unknown key"),
        (format!("{unsigned}."), "wrong signature"),
        (format!("{unsigned}.{other_signature}"), "wrong signature"),
        (unsigned.to_owned(), "malformed"),
        (cluster("a").token(json!({})), "wrong signature"),
        (cluster("b").token(json!({})), "unknown key"),
    ] {
        assert_turned_away(&broker, &token, why).await;
    }
    assert_turned_away(&Broker::start(POLICY).await, &good, "no [service_accounts]").await;
}

#[tokio::test]
async fn a_new_signing_key_is_picked_up_and_a_withdrawn_one_dropped() {
    let (old, new) = (cluster("old"), cluster("new"));
    let (broker, token) = (trusting(&old).await, new.token(json!({})));
    std::fs::write(broker.home().join("keys.json"), new.jwks()).unwrap();
    eventually("the new key", async || who_is(&broker, &token).await.ok()).await;
    assert_turned_away(&broker, &old.token(json!({})), "unknown key").await;
}

#[tokio::test]
async fn a_waiting_agent_takes_up_the_token_that_replaces_its_own() {
    let issuer = cluster("a");
    let broker = trusting(&issuer).await;
    let both = "[agents.web]\nservice_accounts = [\"shop/deployer\", \"shop/next\"]\n";
    broker.apply_policy(both).await;
    let (file, draft) = (broker.workspace().join("token"), broker.workspace().join("draft"));
    std::fs::write(&file, issuer.token(json!({}))).unwrap();
    let mut run = broker.cli(&["run", "--context", "cli", "--", "touch", "done"]);
    let mut run = run.env("COUNTERSIGN_TOKEN_FILE", &file).start();
    let request = broker.next_pending().await;

    // Taking its account away ends the first token as expiry would, without a wait.
    std::fs::write(&draft, issuer.token(json!({ "sub": "system:serviceaccount:shop:next" }))).unwrap();
    std::fs::rename(draft, file).unwrap();
    broker.apply_policy(&both.replace("\"shop/deployer\", ", "")).await;
    broker.admin_cli(&["approve", &request.id]).finish().await.exits(0);
    run.finish().await.exits(0);
    assert!(broker.workspace().join("done").exists());
}

#[tokio::test]
async fn policy_gives_an_account_to_one_agent_by_its_whole_name() {
    let broker = Broker::start("").await;
    for (policy, complaint) in [
        (format!("{POLICY}{}", POLICY.replace("web", "db")), "is also"),
        (POLICY.replace("web", "\"web-*\""), "not a pattern"),
        (POLICY.replace("shop/", ""), "NAMESPACE/NAME"),
        (POLICY.replace("deployer", "*"), "NAMESPACE/NAME"),
    ] {
        std::fs::write(broker.workspace().join("policy.toml"), policy).unwrap();
        broker.cli(&["policy", "validate", "policy.toml"]).finish().await.exits(78).says(complaint);
    }
}
