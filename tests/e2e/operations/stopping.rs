use countersign_client::v1::{EventKind, Scope};
use countersign_client::{Ask, Context};
use countersign_tests::{Broker, Calls, Setup, eventually, shell, soon};
use rustix::process::Signal;

use crate::inbox::{Browser, http};

#[tokio::test]
async fn sigterm_drains_and_the_waiters_come_back() {
    let mut broker = Broker::start("[[rule]]\nname = \"looking\"\nrun = [\"ls\"]\nverdict = \"allow\"").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let waiter = |number| {
        let (agent, ask) = (agent.clone(), Ask::new(shell(&format!("touch {number}"))).context(Context::Chat));
        tokio::spawn(async move { agent.gate(ask).await })
    };
    let waiters: Vec<_> = (0..20).map(waiter).collect();
    let pending =
        eventually("all to wait", async || Some(admin.pending().await.unwrap()).filter(|all| all.len() == 20)).await;
    let Browser { cookie, base, .. } = Browser::signed_in(&broker, &broker.admin_token()).await;
    let mut open_tab =
        http().build().unwrap().get(broker.url() + &base + "/live").header("cookie", cookie).send().await.unwrap();
    assert!(soon(open_tab.chunk()).await.unwrap().unwrap().starts_with(b"data:"));
    // These are answered before their records are on disk.
    for _ in 0..30 {
        agent.ask("ls").await;
    }

    broker.process.signal(Signal::TERM);
    broker.process.finish().await.exits(0);
    soon(open_tab.text()).await.expect("the stream ends cleanly");
    broker.revive().await;

    assert_eq!(admin.events().await.iter().filter(|event| event.kind() == EventKind::Allowed).count(), 30);
    assert_eq!(admin.pending().await.unwrap(), pending);
    for request in pending {
        admin.approve(&request.id, Scope::Once).await;
    }
    for waiter in waiters {
        assert!(soon(waiter).await.unwrap().is_ok());
    }
}

#[tokio::test]
async fn a_broker_whose_log_is_quiet_still_waits_for_its_signal() {
    let mut broker = Broker::with(Setup { env: &[("COUNTERSIGN_LOG", "error")], ..Setup::default() }).await;
    broker.agent().hold("touch a").await;
    broker.process.signal(Signal::TERM);
    assert_eq!(broker.process.finish().await.exits(0).stderr, "");
}
