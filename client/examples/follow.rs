//! Prints each event as it happens. With `countersign serve` running:
//!
//!     cargo run -p countersign-client --example follow
//!     cargo run -p countersign-client --example follow --features nats NATS_URL

use countersign_client::{Client, NatsSettings, Purpose, Update, Word};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::from_environment(Purpose::Answering)?;
    let nats = std::env::args().nth(1).map(nats_at).transpose()?;
    let mut events = client.follow(None, nats.as_ref()).await?;
    println!("Following {}.", client.url());
    loop {
        match events.next().await? {
            Update::Event(event) => println!("{} {} {}", event.kind().word(), event.agent, event.request_id),
            Update::Reset => println!("Some events were missed. {} are pending.", client.pending().await?.len()),
        }
    }
}

#[cfg(feature = "nats")]
fn nats_at(url: String) -> Result<NatsSettings, &'static str> {
    Ok(NatsSettings { url, ..Default::default() })
}

#[cfg(not(feature = "nats"))]
fn nats_at(_: String) -> Result<NatsSettings, &'static str> {
    Err("following NATS needs `--features nats`")
}
