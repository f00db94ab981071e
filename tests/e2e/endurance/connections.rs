//! No caller and no stranger takes the broker's connections from people.

use std::time::Duration;

use countersign_client::v1::{self, Reason, Role, Scope};
use countersign_client::{Client, Error, rpc};
use countersign_tests::{Broker, Calls, Run, Setup, built, eventually, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::{assert_diagnosed, cycle, metric};

const FILES: usize = 256;

/// It cannot raise the limit, since the hard one is as low.
async fn with_few_files() -> Broker {
    let mut broker = Broker::start("").await;
    broker.stop().await;
    let mut limited = tokio::process::Command::new("sh");
    limited.args(["-c", &format!("ulimit -n {FILES}; exec \"$@\""), "sh"]).arg(built("countersign"));
    broker.process = broker.serve_with(limited).start();
    broker.listening().await
}

async fn wait(agent: Client, id: String) -> Result<v1::WaitResponse, Error> {
    let wait = v1::WaitRequest { id, timeout: Some(Duration::from_mins(5).into()), min_cursor: None };
    agent.call_once(agent.approvals().wait(wait)).await
}

async fn unfinished(broker: &Broker, path: &str, token: &str) -> TcpStream {
    let mut socket = TcpStream::connect(broker.url().trim_start_matches("http://")).await.unwrap();
    let headers = format!(
        "authorization: Bearer {token}\r\ncontent-type: application/x-www-form-urlencoded\r\ncontent-length: 100"
    );
    socket.write_all(format!("POST {path} HTTP/1.1\r\nhost: x\r\n{headers}\r\n\r\n{{").as_bytes()).await.unwrap();
    socket
}

#[tokio::test]
async fn an_agent_cannot_take_all_the_file_handles() {
    let broker = with_few_files().await;
    let (id, mut waiters) = (broker.agent().hold("touch b").await, JoinSet::new());
    let mut connected = 0;
    let refusal = loop {
        let agent = broker.agent();
        match rpc!(agent, approvals.who_am_i, v1::WhoAmIRequest {}).await {
            Ok(_) => drop(waiters.spawn(wait(agent, id.clone()))),
            Err(error) => break error,
        }
        connected += 1;
        assert!(connected < FILES);
    };
    assert!(
        refusal.reason() == Some(Reason::OverLimit) && refusal.to_string().contains("limit on open files"),
        "{refusal}"
    );
    let refused: Vec<_> = (0..FILES).map(|_| broker.agent()).collect();
    for agent in &refused {
        assert!(wait(agent.clone(), id.clone()).await.is_err());
    }

    cycle(&broker.new_client("other", Role::Agent).await, &broker.admin()).await;
    assert!(metric(&broker, "countersign_pressure", "\"files\"").await >= 0.8);
    broker.admin().approve(&id, Scope::Once).await;
    assert!(soon(waiters.join_all()).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn strangers_make_way_for_people_and_unfinished_bodies_time_out() {
    let broker = with_few_files().await;
    let (agent, mut sockets) = (broker.agent(), Vec::new());
    let id = agent.hold("touch a").await;
    let waiter = tokio::spawn(wait(agent, id.clone()));
    for _ in 0..FILES + 50 {
        sockets.push(unfinished(&broker, "/signin", "").await);
    }
    sockets.push(unfinished(&broker, "/v1/Submit", &broker.agent_token()).await);
    for args in [&["approve", &id][..], &["freeze"]] {
        broker.admin_cli(args).finish().await.exits(0);
    }
    assert!(soon(waiter).await.unwrap().is_ok());
    for mut socket in sockets {
        let _answered_or_reset = soon(socket.read_to_end(&mut Vec::new())).await;
    }
}

#[tokio::test]
async fn an_agent_has_a_budget_of_waiters_and_of_connections() {
    let settings = "[limits]\nwaiters_per_agent = 5\nconnections_per_agent = 2";
    let broker = Broker::with(Setup { settings, ..Setup::default() }).await;
    let (agent, twin) = (broker.agent(), broker.new_client("local", Role::Agent).await);
    let (id, mut watches) = (agent.hold("touch b").await, Vec::new());
    for client in [&agent, &twin].into_iter().cycle().take(5) {
        watches.push(rpc!(client, approvals.watch, v1::WatchRequest::default()).await.unwrap());
    }
    assert!(wait(agent.clone(), id.clone()).await.unwrap_err().to_string().contains("limits.waiters_per_agent"));
    broker.cli(&["run", "--", "true"]).finish().await.exits(77).says("limits.connections_per_agent");
    assert_diagnosed(&broker, "limits", "failed", "limits.waiters_per_agent").await;
    cycle(&broker.new_client("other", Role::Agent).await, &broker.admin()).await;

    watches.pop();
    broker.admin().approve(&id, Scope::Once).await;
    eventually("a free place", async || wait(agent.clone(), id.clone()).await.ok()).await;
}
