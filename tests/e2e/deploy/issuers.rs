//! CI's tokens. GitHub cannot be reached from a test, so its discovery document and token service are stood in for.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::Query;
use axum::http::HeaderMap;
use axum::routing::get;
use countersign_client::v1::{Role, State};
use countersign_tests::{Broker, Calls, Run, Setup, Signer, built, repository};
use serde_json::json;

use super::service_accounts::{assert_turned_away, who_is};

const GITHUB: &str = "https://token.actions.githubusercontent.com";

/// The manual's block of this language that holds `text`.
fn from_the_manual(language: &str, text: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs/reference/issuers.md")).unwrap();
    let mut blocks = page.split("```").filter_map(|block| block.strip_prefix(language));
    blocks.find(|block| block.contains(text)).unwrap().to_owned()
}

async fn github() -> (Arc<Signer>, String, Broker) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let claims = json!({
        "iss": url, "aud": "countersign", "sub": "repo:acme/shop:ref:refs/heads/main",
        "repository": "acme/shop", "repository_owner_id": "65", "ref": "refs/heads/main",
    });
    let signer = Arc::new(Signer::new("a", claims));
    let issuing = signer.clone();
    let issue = async move |headers: HeaderMap, Query(query): Query<HashMap<String, String>>| {
        assert_eq!(headers["authorization"], "Bearer of-the-job");
        json!({ "value": issuing.token(json!({ "aud": query["audience"] })) }).to_string()
    };
    let discovery = json!({ "issuer": url, "jwks_uri": format!("{url}/keys") }).to_string();
    let routes = Router::new()
        .route("/.well-known/openid-configuration", get(discovery))
        .route("/keys", get(signer.jwks()))
        .route("/token", get(issue));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let [settings, policy] = ["[[issuer]]", "claims"].map(|text| from_the_manual("toml", text).replace(GITHUB, &url));
    (signer, url, Broker::with(Setup { policy: &policy, settings: &settings, ..Setup::default() }).await)
}

#[tokio::test]
async fn a_token_is_the_one_agent_whose_claims_it_has() {
    let (signer, url, broker) = github().await;
    let me = who_is(&broker, &signer.token(json!({}))).await.unwrap();
    assert_eq!((me.name.as_str(), me.role(), me.site.as_str()), ("deploy-shop", Role::Agent, "github"));
    for changes in [json!({ "ref": "refs/heads/mine" }), json!({ "repository": "eve/shop" }), json!({ "ref": null })] {
        assert_turned_away(&broker, &signer.token(changes), "no agent in the policy").await;
    }
    assert_turned_away(&broker, &signer.token(json!({ "aud": "https://github.com/acme" })), "another audience").await;

    let agent = |name, repository| {
        format!("[agents.{name}]\nclaims = {{ iss = {url:?}, aud = 'countersign', repository = {repository:?} }}\n")
    };
    broker.apply_policy(&(agent("shop", "acme/shop") + &agent("any", "acme/*"))).await;
    assert_turned_away(&broker, &signer.token(json!({})), "several agents").await;
    let other = broker.client(&signer.token(json!({ "repository": "acme/site" })));
    assert_eq!(other.ask("touch a").await.agent, "any");
    broker.admin_cli(&["freeze", "--agent", "any"]).finish().await.exits(0);
    assert_eq!(other.ask("ls").await.state(), State::Refused);
}

#[tokio::test]
async fn the_manual_s_workflow_asks_with_no_stored_secret() {
    let (_signer, url, broker) = github().await;
    let workflow = from_the_manual("yaml", "id-token: write");
    let script = workflow.split_once("run: |\n").unwrap().1.split("\n      - ").next().unwrap();
    // The runner ends a job's background processes, and hands `$GITHUB_ENV` to the next step.
    let job = format!(
        "{script}\ntrap 'trap : TERM; kill -- -$$' EXIT\nexport $(cat \"$GITHUB_ENV\")\n{:?} run -- touch done",
        built("countersign")
    );
    let mut bash = tokio::process::Command::new("bash");
    bash.args(["-ec", &job])
        .process_group(0)
        .current_dir(broker.workspace())
        .env_clear()
        .env("PATH", std::env::var("PATH").unwrap());
    bash.env("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{url}/token?api-version=2.0"));
    bash.env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "of-the-job").env("COUNTERSIGN_URL", broker.url());
    let mut job = bash.envs([("RUNNER_TEMP", "."), ("GITHUB_ENV", "env"), ("HOME", "/nowhere")]).start();
    let request = broker.next_pending().await;
    assert_eq!(request.agent, "deploy-shop");
    broker.admin_cli(&["approve", &request.id]).finish().await.exits(0);
    job.finish().await.exits(0);
    assert!(broker.workspace().join("done").exists());
}

#[tokio::test]
async fn claims_that_a_stranger_s_token_could_have_are_refused() {
    let broker = Broker::start("").await;
    for (claims, complaint) in [
        ("repository = 'acme/shop'".into(), "must name one issuer"),
        ("iss = 'https://ci.test', sub = '*'".into(), "a stranger's token"),
        (format!("iss = '{GITHUB}', ref = 'refs/heads/main'"), "a stranger's token"),
        (format!("iss = '{GITHUB}', repository = 'acme*/shop'"), "a stranger's token"),
        (format!("iss = '{GITHUB}', sub = 'repo:*:ref:refs/heads/main'"), "a stranger's token"),
    ] {
        std::fs::write(broker.workspace().join("policy.toml"), format!("[agents.ci]\nclaims = {{ {claims} }}"))
            .unwrap();
        broker.cli(&["policy", "validate", "policy.toml"]).finish().await.exits(78).says(complaint);
    }
}
