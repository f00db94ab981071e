//! The long connection's protobuf frames, and putting split messages together again.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

pub const CONTROL: i32 = 0;
const PARTS_MAX: usize = 64;
const MESSAGES_MAX: usize = 32;
const BYTES_MAX: usize = crate::platform::http::INBOUND_BYTES_MAX;
const KEPT_FOR: Duration = Duration::from_secs(5);

/// This is proto2: required fields are written even when they are zero.
#[derive(Clone, prost::Message)]
pub struct Frame {
    #[prost(uint64, required, tag = "1")]
    seq_id: u64,
    #[prost(uint64, required, tag = "2")]
    log_id: u64,
    #[prost(int32, required, tag = "3")]
    service: i32,
    #[prost(int32, required, tag = "4")]
    pub method: i32,
    #[prost(message, repeated, tag = "5")]
    headers: Vec<Header>,
    #[prost(string, optional, tag = "6")]
    payload_encoding: Option<String>,
    #[prost(string, optional, tag = "7")]
    payload_type: Option<String>,
    #[prost(bytes = "vec", optional, tag = "8")]
    pub payload: Option<Vec<u8>>,
    #[prost(string, optional, tag = "9")]
    log_id_new: Option<String>,
}

#[derive(Clone, prost::Message)]
struct Header {
    #[prost(string, required, tag = "1")]
    key: String,
    #[prost(string, required, tag = "2")]
    value: String,
}

impl Frame {
    pub fn ping(service: i32) -> Self {
        Self { service, method: CONTROL, ..Self::default() }.with_header("type", "ping")
    }

    pub fn header(&self, key: &str) -> &str {
        self.headers.iter().find(|header| header.key == key).map_or("", |header| &header.value)
    }

    pub fn with_header(mut self, key: &str, value: &str) -> Self {
        self.headers.push(Header { key: key.into(), value: value.into() });
        self
    }
}

#[derive(Default)]
pub struct Reassembly(HashMap<String, Partial>);

struct Partial {
    sum: usize,
    parts: BTreeMap<usize, Vec<u8>>,
    touched: Instant,
}

impl Reassembly {
    /// The whole message, if this frame completes one. A message that breaks a bound is dropped.
    pub fn add(&mut self, frame: &Frame, now: Instant) -> Option<Vec<u8>> {
        self.0.retain(|_, partial| now.duration_since(partial.touched) < KEPT_FOR);
        let (id, sum, seq) =
            (frame.header("message_id"), frame.header("sum").parse().ok()?, frame.header("seq").parse().ok()?);
        let mut partial = self.0.remove(id).unwrap_or(Partial { sum, parts: BTreeMap::new(), touched: now });
        partial.parts.insert(seq, frame.payload.clone().unwrap_or_default());
        let bytes: usize = partial.parts.values().map(Vec::len).sum();
        if sum != partial.sum || sum > PARTS_MAX || seq >= sum || bytes > BYTES_MAX {
            tracing::warn!("a message from Feishu is out of bounds, and is dropped");
            return None;
        }
        if partial.parts.len() == sum {
            return Some(partial.parts.into_values().flatten().collect());
        }
        if self.0.len() < MESSAGES_MAX {
            self.0.insert(id.into(), Partial { touched: now, ..partial });
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn a_ping_is_byte_for_byte_that_of_the_makers_sdk() {
        assert_eq!(hex::encode(Frame::ping(7).encode_to_vec()), "08001000180720002a0c0a0474797065120470696e67");
    }

    #[test]
    fn a_part_is_forgotten_when_the_rest_is_late() {
        let part =
            |seq| Frame::default().with_header("message_id", "m").with_header("sum", "2").with_header("seq", seq);
        let (mut parts, now) = (Reassembly::default(), Instant::now());
        assert_eq!(parts.add(&part("0"), now), None);
        assert_eq!(parts.add(&part("1"), now + KEPT_FOR), None);
        assert_eq!(parts.add(&part("0"), now + KEPT_FOR), Some(Vec::new()));
    }
}
