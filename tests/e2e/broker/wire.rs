//! The port itself: JSON, health, reflection and TLS.

use std::path::PathBuf;

use countersign_client::v1::Scope;
use countersign_tests::{Broker, Calls, Port, Run, Setup, countersign, eventually, soon};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::process::Command;
use tonic::transport::Channel;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

/// A self-signed certificate for loopback.
pub struct Certificates(tempfile::TempDir);

impl Certificates {
    pub fn new() -> Self {
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let certificates = Self(tempfile::tempdir().unwrap());
        std::fs::write(certificates.file("server.pem"), certified.cert.pem()).unwrap();
        std::fs::write(certificates.file("server.key"), certified.signing_key.serialize_pem()).unwrap();
        certificates
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

fn curl(broker: &Broker, token: &str, path: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--write-out", "%{stderr}%{http_code}", "--oauth2-bearer", token])
        .arg(broker.url() + path);
    curl
}

async fn post(broker: &Broker, token: &str, call: &str, body: impl ToString) -> (u16, Value) {
    let reply =
        curl(broker, token, &format!("/v1/{call}")).args(["--data-binary", "@-"]).fed(body.to_string()).finish().await;
    (reply.stderr.parse().unwrap(), reply.json())
}

#[tokio::test]
async fn a_whole_cycle_works_with_curl() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent_token(), broker.admin_token());
    let mut watch = curl(&broker, &admin, "/v1/Watch").args(["--no-buffer", "-X", "POST"]).start();
    watch.says("cursor").await;

    let action = json!({ "tool": "shell", "args": r#"{"command": "touch a"}"# });
    let (status, submitted) =
        post(&broker, &agent, "Submit", json!({ "action": action, "context": "CONTEXT_CHAT" })).await;
    assert_eq!(
        (status, &submitted["permitted"], &submitted["request"]["state"]),
        (200, &json!(false), &json!("STATE_PENDING"))
    );
    let id = submitted["request"]["id"].as_str().unwrap();
    watch.says(id).await;

    let claim = json!({ "id": id, "action": action, "attempt": "0123456789abcdef" });
    let (status, early) = post(&broker, &agent, "Claim", &claim).await;
    assert_eq!((status, &early["reason"]), (409, &json!("not_approved")));
    assert_eq!(
        post(&broker, &agent, "Wait", json!({ "id": id, "timeout": "0.010s" })).await.1["request"]["state"],
        "STATE_PENDING"
    );
    assert_eq!(post(&broker, &admin, "Vote", json!({ "id": id, "decision": "DECISION_APPROVE" })).await.0, 200);
    assert_eq!(post(&broker, &agent, "Claim", &claim).await.1["permitted"], true);
}

#[tokio::test]
async fn json_errors_have_a_status_a_reason_and_a_cause() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent_token(), broker.admin_token());
    for (token, call, body, status, cause) in [
        ("nobody", "ListRequests", String::new(), 401, "does not know this token"),
        ("nobody", "Watch", String::new(), 401, "does not know this token"),
        (&agent, "Freeze", String::new(), 403, "may not call Freeze"),
        (&admin, "Approve", String::new(), 404, "no such route"),
        (&admin, "Vote", "{".into(), 400, "EOF"),
        (&admin, "Vote", r#"{"decison": 1}"#.into(), 400, "decison"),
        (&admin, "Vote", r#"{"id": "a", "id": "b"}"#.into(), 400, "duplicate"),
        (&admin, "Vote", r#"{"decision": "yes"}"#.into(), 400, "DECISION_APPROVE"),
        (&agent, "Submit", "[".repeat(100_000), 400, "not valid"),
        (&agent, "Submit", " ".repeat(17 << 20), 413, "action_bytes"),
    ] {
        let (got, error) = post(&broker, token, call, body).await;
        assert!(got == status && error["message"].as_str().unwrap().contains(cause), "{call}: {got} {error}");
    }
}

#[tokio::test]
async fn no_get_changes_anything_and_only_health_needs_no_token() {
    let broker = Broker::start("").await;
    let id = broker.agent().hold("touch a").await;
    let link = format!("/v1/Vote?id={id}&decision=DECISION_APPROVE");
    assert_eq!(curl(&broker, &broker.admin_token(), &link).finish().await.stderr, "405");
    assert_eq!(broker.admin().approve(&id, Scope::Once).await.request.unwrap().votes.len(), 1);
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(curl(&broker, "none", probe).finish().await.stderr, "200");
    }

    let channel = Channel::from_shared(broker.url()).unwrap().connect().await.unwrap();
    let health = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.into_inner().status(), ServingStatus::Serving);

    let reflect = async |token: &str| {
        let question = ServerReflectionRequest {
            message_request: Some(MessageRequest::ListServices(String::new())),
            ..Default::default()
        };
        let mut call = tonic::Request::new(stream::iter([question]));
        call.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        soon(ServerReflectionClient::new(channel.clone()).server_reflection_info(call).await?.into_inner().message())
            .await
    };
    assert!(format!("{:?}", reflect(&broker.agent_token()).await.unwrap()).contains("countersign.v1.ApprovalService"));
    assert_eq!(reflect("none").await.unwrap_err().code(), tonic::Code::Unauthenticated);
}

#[tokio::test]
async fn tls_serves_both_protocols_and_a_client_trusts_only_what_it_is_told_to() {
    let certificates = Certificates::new();
    let (cert, key) = (certificates.file("server.pem"), certificates.file("server.key"));
    let broker = Broker::with(Setup {
        settings: &format!("[tls]\ncert_file = {cert:?}\nkey_file = {key:?}"),
        ..Setup::default()
    })
    .await;
    assert!(broker.url().starts_with("https://"));

    broker.cli(&["run", "--", "ls"]).env("COUNTERSIGN_CA_FILE", &cert).finish().await.exits(0);
    let mut json = curl(&broker, &broker.agent_token(), "/v1/WhoAmI");
    assert_eq!(json.args(["--http1.1", "-X", "POST", "--cacert"]).arg(&cert).finish().await.json()["name"], "local");

    let stranger = Certificates::new();
    let mut distrustful = broker.cli(&["run", "--", "ls"]);
    distrustful.env("COUNTERSIGN_CA_FILE", stranger.file("server.pem")).finish().await.exits(69).says("certificate");
    broker.cli(&["run", "--", "ls"]).finish().await.exits(69).says("COUNTERSIGN_CA_FILE");

    let is_served = async |authority: &Certificates| {
        let mut call = curl(&broker, "none", "/healthz");
        call.arg("--cacert").arg(authority.file("server.pem")).finish().await.stderr == "200"
    };
    let earlier = Certificates::new();
    std::fs::copy(&cert, earlier.file("server.pem")).unwrap();
    std::fs::copy(stranger.file("server.pem"), &cert).unwrap();
    eventually("a word on the half that is replaced", async || {
        assert!(is_served(&earlier).await);
        broker.logs().contains("stays in use").then_some(())
    })
    .await;
    std::fs::copy(stranger.file("server.key"), &key).unwrap();
    eventually("the new certificate", async || is_served(&stranger).await.then_some(())).await;
}

#[tokio::test]
async fn an_empty_token_file_is_named() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("blank.token");
    std::fs::write(&file, "\r\n").unwrap();
    let mut run = countersign(home.path());
    run.env("COUNTERSIGN_URL", format!("http://{}", Port::reserve())).env("COUNTERSIGN_TOKEN_FILE", file);
    run.args(["run", "--", "ls"]).finish().await.exits(78).says("blank.token is empty");
}

#[tokio::test]
async fn listening_beyond_loopback_without_tls_is_refused() {
    let home = tempfile::tempdir().unwrap();
    // The check comes before the bind. Were it to fail, the port is taken, so nothing would listen.
    let port = Port::reserve();
    let _taken = std::net::TcpListener::bind(port.to_string()).unwrap();
    let everywhere = format!("0.0.0.0:{}", port.number());
    countersign(home.path()).args(["serve", "--listen", &everywhere]).finish().await.exits(78).says("allow_plaintext");
}
