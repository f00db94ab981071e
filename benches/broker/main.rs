//! Measures a real broker, with authentication, policy, sealing, audit and durable commits on. Takes the name
//! of a measure and the seconds to spend on each rate, and prints one line of JSON. `benches/run.py` runs it.
#![allow(clippy::panic, clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod allowed;
mod cluster;
mod cycle;
mod load;
mod memory;
mod scale;

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let (measure, argument) = (arguments.next().unwrap_or_default(), arguments.next().unwrap_or("4".into()));
    if measure == allowed::ECHO_SERVER {
        return tokio::runtime::Runtime::new().unwrap().block_on(allowed::serve_echo(&argument));
    }
    let span = Duration::from_secs(argument.parse().unwrap());
    let figures = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        match measure.as_str() {
            "cycle" => cycle::measure(span, false, true).await,
            "cycle-unobserved" => cycle::measure(span, false, false).await,
            "cycle-with-nats" => cycle::measure(span, true, true).await,
            "allowed" => allowed::measure(span).await,
            "echo" => allowed::measure_echo(span).await,
            "scale" => scale::measure(span).await,
            "memory" => memory::measure().await,
            "cluster" => cluster::measure(span).await,
            "failover" => cluster::measure_failovers().await,
            other => panic!("there is no measure {other:?}"),
        }
    });
    println!("{figures}");
}
