//! Closed-loop load: each caller starts its next step when the last has ended.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use countersign_client::{Context, v1};
use countersign_tests::shell;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};

pub const CALLERS: usize = 64;
const WARM_UP: Duration = Duration::from_millis(500);

/// Found once, since the SDK asks the file system where it is.
static PLACE: LazyLock<v1::Action> = LazyLock::new(|| shell("").to_wire());

/// The rate of `step`, which is given the caller's number and one of its own, and how long it takes.
pub async fn rate(callers: usize, span: Duration, step: impl AsyncFn(usize, u64)) -> Value {
    let (start, steps) = (Instant::now() + WARM_UP, Cell::new(0));
    let caller = async |number| {
        let mut times = Vec::new();
        while Instant::now() < start + span {
            let began = Instant::now();
            step(number, steps.replace(steps.get() + 1)).await;
            times.extend((start..start + span).contains(&Instant::now()).then(|| began.elapsed()));
        }
        times
    };
    let mut times = (0..callers).map(caller).collect::<FuturesUnordered<_>>().concat().await;
    times.sort();
    let millis = |percent: usize| times.get(times.len() * percent / 100).unwrap().as_secs_f64() * 1000.0;
    json!({ "per_s": times.len() as f64 / span.as_secs_f64(), "p50_ms": millis(50), "p99_ms": millis(99) })
}

/// From an asker that does not look at the disk.
pub fn asking(command: &str, caller: usize) -> v1::SubmitRequest {
    v1::SubmitRequest {
        action: Some(v1::Action { args: json!({ "command": command }).to_string(), ..PLACE.clone() }),
        session: format!("session-{caller}"),
        context: Context::Chat.into(),
        idempotency_key: uuid::Uuid::now_v7().to_string(),
        ..Default::default()
    }
}

/// Held by the starter policy. No two are the same, so nothing is rejoined or remembered.
pub fn deploy_command(step: u64) -> String {
    format!("kubectl --namespace shop apply --filename deploy/web-{step}.yaml")
}

pub fn deployment(caller: usize, step: u64) -> v1::SubmitRequest {
    asking(&deploy_command(step), caller)
}
