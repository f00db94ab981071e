//! How callers find a broker that serves.

use std::time::Duration;

use countersign_client::v1::{self, State};
use countersign_client::{Ask, Client, Config};
use countersign_tests::{Broker, Calls, Nats, Port, Run, eventually, shell};
use rustix::process::Signal;
use tokio::net::{TcpListener, TcpStream};

use super::member;

async fn until_cut_off(broker: &Broker) {
    let agent = broker.agent();
    eventually("a lapsed lease", async || agent.approvals().who_am_i(v1::WhoAmIRequest {}).await.err()).await;
}

#[tokio::test]
async fn behind_one_address_a_client_leaves_a_broker_that_is_cut_off() {
    let mut nats = Nats::start().await;
    let cut_off = member(&nats, "").listening().await;
    let token = cut_off.agent_token();
    // The balancer's other broker only has to take the same token.
    let setup = countersign_tests::Setup { files: &[("agent.token", &token)], ..Default::default() };
    let healthy = Broker::launch(setup).listening().await;
    nats.kill().await;
    until_cut_off(&cut_off).await;

    let balancer = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", balancer.local_addr().unwrap());
    let brokers = [cut_off.url(), healthy.url()].map(|url| url.replace("http://", ""));
    tokio::spawn(async move {
        for broker in brokers.iter().cycle() {
            let (mut near, mut far) = (balancer.accept().await.unwrap().0, TcpStream::connect(broker).await.unwrap());
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let agent = Client::new(&Config { url, token: token.into(), ca_file: None }).unwrap();
    assert_eq!(agent.ask("ls").await.state(), State::Allowed);
}

#[tokio::test]
async fn first_calls_outlast_an_election() {
    let nats = Nats::start().await;
    let broker = member(&nats, "").listening().await;
    std::fs::write(broker.workspace().join("policy.toml"), "quorum = 1").unwrap();
    broker.new_token("ana", v1::Role::Person).await;
    nats.process.signal(Signal::STOP);
    until_cut_off(&broker).await;

    let electing = async {
        // Longer than a call waits for a broker that is not there.
        tokio::time::sleep(Duration::from_secs(6)).await;
        nats.process.signal(Signal::CONT);
    };
    let mut commands = [["policy", "apply", "policy.toml"], ["token", "revoke", "ana"]]
        .map(|command| broker.admin_cli(&command).start());
    let agent = broker.agent();
    let (permit, ()) = tokio::join!(agent.gate(Ask::new(shell("ls"))), electing);
    assert_eq!(permit.unwrap().request().state(), State::Allowed);
    for command in &mut commands {
        command.finish().await.exits(0);
    }
}

/// Of two timers the earlier fires first, however slow the machine is.
#[tokio::test]
async fn a_broker_that_is_not_there_is_given_five_seconds() {
    let port = Port::reserve();
    let client = Client::new(&Config { url: format!("http://{port}"), token: "cst_a".into(), ca_file: None }).unwrap();
    let late = tokio::time::sleep(Duration::from_secs(14));
    tokio::select! {
        biased;
        refusal = client.gate(Ask::new(shell("ls"))) => assert!(refusal.is_err()),
        () = late => panic!("it waited as for an election"),
    }
}

#[tokio::test]
async fn commands_that_call_once_pass_over_a_dead_broker_and_a_link_names_one_address() {
    let (broker, dead) = (Broker::start("").await, Port::reserve());
    let mut trigger = broker.admin_cli(&["cron", "trigger", "absent"]);
    trigger.env("COUNTERSIGN_URL", format!("http://{dead},{}", broker.url())).finish().await.exits(65);
    let mut login = broker.admin_cli(&["login", "--web", "--json"]);
    let link = login.env("COUNTERSIGN_URL", format!("{},http://{dead}", broker.url())).finish().await.exits(0);
    link.says(&format!("\"{}/signin?", broker.url()));
}
