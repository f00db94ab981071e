//! Single sign-on against a stand-in provider that can be made to misbehave. `tests/peers/browser` has a real one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::Form;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use countersign_client::v1::{self, Decision, EventKind, Reason, Role, Scope, State};
use countersign_client::{Client, rpc};
use countersign_tests::{Broker, Calls, Run, Setup, Signer, Terminal, countersign, eventually, unix_time};
use serde_json::{Value, json};

use crate::inbox::{Browser, Page, between};

const POLICY: &str = r#"
approvers = ["sre"]
[people.ana]
email = "Ana@example.com"
telegram = "101"

[[rule]]
name = "two"
run = "helm"
verdict = "ask"
quorum = 2
"#;

struct Provider {
    url: String,
    signer: Signer,
    /// The ID token for each code that has not been used.
    codes: Arc<Mutex<HashMap<String, String>>>,
    server: tokio::task::JoinHandle<std::io::Result<()>>,
}

impl Provider {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let signer = Signer::new("a", json!({ "iss": url, "aud": "inbox", "email_verified": true, "groups": ["SRE"] }));
        let discovery = json!({
            "issuer": url, "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token"),
            "jwks_uri": format!("{url}/keys"), "response_types_supported": ["code"], "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["ES256"],
        });
        let codes = Arc::new(Mutex::new(HashMap::new()));
        let unused = codes.clone();
        let token =
            async move |Form(form): Form<HashMap<String, String>>| match unused.lock().unwrap().remove(&form["code"]) {
                Some(token) => {
                    (StatusCode::OK, Json(json!({ "access_token": "a", "token_type": "Bearer", "id_token": token })))
                }
                None => (StatusCode::BAD_REQUEST, Json(json!({ "error": "invalid_grant" }))),
            };
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(Json(discovery)))
            .route("/keys", get(Json(serde_json::from_str::<Value>(&signer.jwks()).unwrap())))
            .route("/token", post(token));
        Self { url, signer, codes, server: tokio::spawn(axum::serve(listener, routes).into_future()) }
    }

    async fn broker(&self, more: &str) -> Broker {
        let settings =
            format!("public_url = 'http://inbox.test'\n[oidc]\nissuer = '{}'\nclient_id = 'inbox'\n{more}", self.url);
        Broker::with(Setup { policy: POLICY, settings: &settings, ..Setup::default() }).await
    }

    /// Takes a new browser as far as the address that the provider sends it back to.
    async fn visit(&self, broker: &Broker, signer: &Signer, user: &str, changes: Value) -> (Browser, String) {
        let mut browser = Browser::new(broker);
        let leaving = browser.get("/signon?next=/history").await;
        browser.keep(&leaving);
        let query: HashMap<String, String> =
            serde_urlencoded::from_str(leaving.location().split_once('?').unwrap().1).unwrap();
        assert_eq!(
            (&*query["redirect_uri"], &*query["code_challenge_method"]),
            ("http://inbox.test/signon/callback", "S256")
        );
        let mut claims = json!({ "sub": user, "email": format!("{user}@example.com"), "nonce": query["nonce"] });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.codes.lock().unwrap().insert(query["state"].clone(), signer.token(claims));
        (browser, format!("/signon/callback?code={0}&state={0}", query["state"]))
    }

    async fn try_sign_on(&self, broker: &Broker, user: &str, changes: Value) -> (Browser, Page) {
        let (mut browser, back) = self.visit(broker, &self.signer, user, changes).await;
        let page = browser.get(&back).await;
        browser.keep(&page);
        (browser, page)
    }

    async fn sign_on(&self, broker: &Broker, user: &str, changes: Value) -> Client {
        let (browser, page) = self.try_sign_on(broker, user, changes).await;
        assert!(page.location().ends_with("/history"), "{page:?}");
        broker.client(&browser.secret())
    }
}

async fn who(client: &Client) -> Option<(String, Role)> {
    rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await.ok().map(|me| (me.name.clone(), me.role()))
}

async fn approve_in_chat(broker: &Broker, id: &str) -> Result<v1::VoteResponse, countersign_client::Error> {
    let identity = Some(v1::Identity { platform: "telegram".into(), id: "101".into() });
    let vote = v1::VoteRequest { id: id.into(), decision: Decision::Approve.into(), identity, ..Default::default() };
    rpc!(broker.new_client("chat", Role::Gateway).await, approvals.vote, vote).await
}

#[track_caller]
fn assert_refused(page: &Page, status: u16, why: &str) {
    assert!(page.status == status && page.text.contains(why) && page.location().is_empty(), "{why}: {page:?}");
}

#[tokio::test]
async fn any_flaw_gives_a_clear_refusal_and_no_session() {
    let provider = Provider::start().await;
    let broker = provider.broker("").await;
    for (changes, why) in [
        (json!({ "iss": "https://other.test" }), "another issuer"),
        (json!({ "aud": "other" }), "another audience"),
        (json!({ "aud": ["other", "inbox"], "azp": "other" }), "another audience"),
        (json!({ "nonce": "other" }), "wrong nonce"),
        (json!({ "nonce": null }), "wrong nonce"),
        (json!({ "exp": unix_time() - 1 }), "has expired"),
        (json!({ "groups": null, "_claim_names": { "groups": "src1" } }), "no `groups` claim"),
        (json!({ "email_verified": false }), "not verified"),
        (json!({ "email_verified": null }), "not verified"),
        (json!({ "email": null }), "no e-mail address"),
        (json!({ "email": "admin" }), "may hold only"),
        (json!({ "email": "\u{212a}im@example.com" }), "may hold only"),
        (json!({ "groups": ["admin", "ana", "other"] }), "names neither ben@example.com"),
    ] {
        assert_refused(&provider.try_sign_on(&broker, "ben", changes).await.1, 403, why);
    }
    let forger = Signer::new("a", json!({ "iss": provider.url, "aud": "inbox" }));
    let (browser, back) = provider.visit(&broker, &forger, "ben", json!({})).await;
    assert_refused(&browser.get(&back).await, 403, "wrong signature");
    assert_refused(&browser.get(&back).await, 403, "has expired, or has been used");
    assert_refused(&browser.get(&format!("{back}&error=access_denied")).await, 403, "access_denied");
    let (_, back) = provider.visit(&broker, &provider.signer, "ben", json!({})).await;
    assert_refused(&browser.get(&back).await, 403, "began in another browser");
    assert!(broker.admin().events().await.iter().all(|event| event.kind() != EventKind::SignedIn));
}

#[tokio::test]
async fn while_the_provider_is_down_nobody_signs_on_and_tokens_keep_working() {
    let provider = Provider::start().await;
    let mut broker = provider.broker("").await;
    let secret = provider.try_sign_on(&broker, "ben", json!({})).await.0.secret();
    let (late, back) = provider.visit(&broker, &provider.signer, "cy", json!({})).await;
    provider.server.abort();
    assert!(provider.server.await.is_err());
    assert_refused(&late.get(&back).await, 503, "provider cannot be used");

    broker.crash_and_restart().await;
    assert_refused(&Browser::new(&broker).get("/signon").await, 503, "provider cannot be used");
    let id = broker.agent().hold("touch a").await;
    assert_eq!(broker.client(&secret).approve(&id, Scope::Once).await.request.unwrap().state(), State::Approved);
    assert_eq!(Browser::signed_in(&broker, &broker.admin_token()).await.get("/").await.status, 200);
}

#[tokio::test]
async fn a_person_is_one_voter_by_sign_on_token_and_chat() {
    let provider = Provider::start().await;
    let broker = provider.broker("").await;
    // Nobody has signed on yet.
    let id = broker.agent().hold("helm upgrade").await;
    let state = async || broker.admin().request(&id).await.unwrap().state();
    provider.sign_on(&broker, "ana", json!({})).await.approve(&id, Scope::Once).await;
    for name in ["ana", "ANA@example.com"] {
        broker.new_client(name, Role::Person).await.approve(&id, Scope::Once).await;
    }
    approve_in_chat(&broker, &id).await.unwrap();
    assert_eq!((state().await, broker.admin().request(&id).await.unwrap().votes.len()), (State::Pending, 1));

    // The same account under a new address.
    provider.sign_on(&broker, "ana", json!({ "email": "ana.new@example.com" })).await.approve(&id, Scope::Once).await;
    assert_eq!(state().await, State::Pending);
    provider.sign_on(&broker, "ben", json!({})).await.approve(&id, Scope::Once).await;
    assert_eq!(state().await, State::Approved);
    assert!(broker.agent().claim(&id, &countersign_tests::shell("helm upgrade")).await.is_ok());
}

#[tokio::test]
async fn someone_whose_address_policy_lacks_is_neither_two_voters_nor_approves_their_own() {
    let provider = Provider::start().await;
    let (broker, unlinked) =
        (provider.broker("").await, POLICY.replace("email = \"Ana@example.com\"", "groups = ['sre']"));
    broker.apply_policy(&unlinked).await;
    assert!(broker.logs().contains("people.ana has no `email`"));
    let (ana, id) = (provider.sign_on(&broker, "ana", json!({})).await, broker.agent().hold("helm upgrade").await);
    ana.approve(&id, Scope::Once).await;
    assert!(approve_in_chat(&broker, &id).await.unwrap_err().to_string().contains("may be the same person"));

    for owner in ["ana", "sre"] {
        broker.apply_policy(&format!("owner = '{owner}'\nself_approval = false\n{unlinked}")).await;
        let own = broker.agent().hold(&format!("touch {owner}")).await;
        assert!(ana.try_approve(&own, Scope::Once).await.is_err(), "{owner}");
    }

    // Giving the address strands nothing.
    broker.apply_policy("approvers = ['ana@example.com']").await;
    let id = broker.agent().hold("touch b").await;
    broker.apply_policy(&POLICY.replace("\"sre\"", "'ana'")).await;
    assert_eq!(ana.approve(&id, Scope::Once).await.request.unwrap().state(), State::Approved);
    let listed = broker
        .admin_cli(&["audit", "list", "--actor", "ana@example.com", "--kind", "voted,approved", "--json"])
        .finish()
        .await;
    assert_eq!(listed.exits(0).json().as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_group_is_no_way_into_a_token_holder_s_place_or_round_the_auditor_s_role() {
    let provider = Provider::start().await;
    let broker = provider.broker("auditor_groups = ['audit']").await;
    let id = broker.agent().hold("touch a").await;
    provider.sign_on(&broker, "ana", json!({ "groups": ["sre", "audit"], "updated_at": "2026-01-31T09:00:00Z" })).await;
    assert!(approve_in_chat(&broker, &id).await.is_err());

    broker.apply_policy("approvers = ['bob']").await;
    broker.new_token("bob", Role::Person).await;
    assert_refused(&provider.try_sign_on(&broker, "eve", json!({ "groups": ["bob"] })).await.1, 403, "names neither");
}

#[tokio::test]
async fn leaving_a_group_ends_what_it_gave_at_the_next_sign_on_or_when_revoked() {
    let provider = Provider::start().await;
    let (broker, groups) = (provider.broker("").await, |groups: &[&str]| json!({ "groups": groups }));
    let (agent, ana) = (broker.agent(), provider.sign_on(&broker, "ana", json!({})).await);
    let (granted, open) = (agent.hold("touch a").await, agent.hold("touch b").await);
    ana.approve(&granted, Scope::Always).await;
    provider.sign_on(&broker, "ana", groups(&["sales"])).await;
    assert_eq!(ana.request(&open).await.unwrap_err().reason(), Some(Reason::NotFound));
    assert_eq!(approve_in_chat(&broker, &open).await.unwrap_err().reason(), Some(Reason::NotAVoter));
    assert!(broker.admin().grants(Default::default()).await.unwrap()[0].dormant);
    let last = broker.admin().events().await.into_iter().rfind(|event| event.kind() == EventKind::GroupsChanged);
    assert_eq!(last.unwrap().changes, ["joined sales", "left sre"]);

    for none in [groups(&[]), json!({ "groups": null })] {
        let ben = provider.sign_on(&broker, "ben", json!({})).await;
        assert_eq!(provider.try_sign_on(&broker, "ben", none).await.1.status, 403);
        assert_eq!(who(&ben).await, None);
    }

    let ana = provider.sign_on(&broker, "ana", json!({})).await;
    broker.admin_cli(&["token", "revoke", "ana"]).finish().await.exits(0);
    assert_eq!(who(&ana).await, None);
    assert!(approve_in_chat(&broker, &open).await.is_err());
}

#[tokio::test]
async fn when_a_sign_on_lapses_its_groups_do_nothing_new_and_earlier_votes_still_count() {
    let provider = Provider::start().await;
    let mut broker = provider.broker("").await;
    let ids = [broker.agent().hold("helm upgrade").await, broker.agent().hold("touch a").await];
    provider.sign_on(&broker, "ana", json!({})).await.approve(&ids[0], Scope::Once).await;
    let token = broker.new_token("ana", Role::Person).await;
    assert_eq!(broker.client(&token).pending().await.unwrap().len(), 2);

    let settings = std::fs::read_to_string(broker.home().join("countersign.toml")).unwrap();
    let mut restart_with = async |more: &str| {
        std::fs::write(broker.home().join("countersign.toml"), format!("{settings}{more}")).unwrap();
        broker.crash_and_restart().await;
        provider.sign_on(&broker, if more.is_empty() { "ben" } else { "ana" }, json!({})).await
    };
    restart_with("lifetime = '1s'").await;
    let ben = restart_with("").await;
    let ana = broker.client(&token);
    eventually("the lapse", async || ana.pending().await.unwrap().is_empty().then_some(())).await;
    assert!(approve_in_chat(&broker, &ids[1]).await.unwrap_err().to_string().contains("sign-on has lapsed"));
    broker.cli_as(&token, &["freeze"]).finish().await.exits(77);
    assert_eq!(ben.approve(&ids[0], Scope::Once).await.request.unwrap().state(), State::Approved);
}

#[tokio::test]
async fn groups_give_roles_and_a_lost_role_ends_its_sessions() {
    let provider = Provider::start().await;
    let broker = provider.broker("admin_groups = ['Platform Team']\nauditor_groups = ['audit']").await;
    let admin = provider.sign_on(&broker, "ben", json!({ "groups": ["platform team"] })).await;
    assert_eq!(who(&admin).await, Some(("ben@example.com".into(), Role::Admin)));
    let auditor = provider.sign_on(&broker, "ben", json!({ "groups": "audit" })).await;
    assert_eq!((who(&admin).await, who(&auditor).await.unwrap().1), (None, Role::Auditor));
}

#[tokio::test]
async fn login_takes_no_token_and_only_a_fresh_sign_on_can_confirm_it() {
    let provider = Provider::start().await;
    let (broker, home) = (provider.broker("").await, tempfile::tempdir().unwrap());
    let mut login = Terminal::start(countersign(home.path()).args(["login", &broker.url()]));
    login.shows("will show the code").await;
    login.shows(".\r\n").await;
    let path = between(&login.screen(), "http://inbox.test/signon?next=", '\r').replace("%2F", "/");

    let by_token = Browser::signed_in(&broker, &broker.admin_token()).await;
    assert!(by_token.post(&path, &[]).await.text.contains("fresh sign-on"));
    let (browser, _) = provider.try_sign_on(&broker, "ana", json!({})).await;
    assert!(browser.get(&path).await.text.contains(&between(&login.screen(), "show the code ", '.')));
    assert_eq!(browser.post(&path, &[]).await.status, 200);
    login.shows("as ana (person)").await;
    assert!(browser.post(&path, &[]).await.text.contains("has been used"));

    let id = broker.agent().hold("touch a").await;
    countersign(home.path()).args(["approve", &id]).finish().await.exits(0);
    assert_eq!(broker.admin().request(&id).await.unwrap().votes[0].person, "ana");
}
