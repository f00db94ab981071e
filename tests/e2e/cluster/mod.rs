//! Brokers that share one ledger through JetStream.

mod clients;
mod faults;
mod founding;
pub mod history;
mod room;
mod serving;

use countersign_tests::{Broker, Cluster, Nats, Setup};

const LOG: &str = "countersign-default-log";
const LOG_SUBJECT: &str = "countersign.default.log";

/// A member on one NATS server, which is enough where NATS itself is not the subject.
fn member(nats: &Nats, settings: &str) -> Broker {
    let settings = format!("[cluster]\nenabled = true\n{settings}");
    Broker::launch(Setup { settings: &settings, nats: Some(nats), files: &[("key", Cluster::KEY)], ..Setup::default() })
}

async fn jetstream(nats: &Nats) -> async_nats::jetstream::Context {
    async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap())
}

#[test]
fn the_manuals_settings_load() {
    let page = std::fs::read_to_string(countersign_tests::repository().join("docs/reference/cluster.md")).unwrap();
    let home = tempfile::tempdir().unwrap();
    let example = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    std::fs::write(home.path().join("countersign.toml"), example).unwrap();
    assert!(countersign_broker::Settings::load(home.path()).unwrap().cluster.enabled);
}
