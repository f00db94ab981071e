//! One message of the log. A batch of commands is one part, or several if it is too large for NATS.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::keys::{Keyring, Sealed, Sealing, Sha256};
use crate::ledger::{Command, Head, LogTime, Millis};
use crate::migration;
use crate::store::StoreError;

const FORMAT: u8 = 2;

#[derive(Serialize, Deserialize)]
pub struct Part {
    /// With `number`, the id that makes a repeat change nothing.
    pub sender: u64,
    pub number: u64,
    /// The log's time as the sender last saw it, which dates the part.
    pub seen_time: LogTime,
    /// On the sender's own clock, from its start.
    pub sent_after: Millis,
    /// The newest ledger version that the sender has.
    pub supports: u32,
    /// The sequence and hash of the sender's last event.
    pub witness: (u64, Option<Sha256>),
    pub index: u64,
    pub is_last: bool,
    pub bytes: ByteBuf,
    #[serde(skip)]
    pub is_of_format_1: bool,
}

impl Part {
    /// Under the newest key that every broker is known to have.
    pub fn seal(&self, keys: &Keyring, head: &Head, cluster: &str) -> Result<Vec<u8>, super::TransientError> {
        let key = *head.keys.last().ok_or("no key is registered")?;
        let versioned = (FORMAT, ByteBuf::from(rmp_serde::to_vec_named(self)?));
        Ok(rmp_serde::to_vec_named(&keys.seal_with(key, Sealing::Log, cluster.as_bytes(), &versioned)?)?)
    }

    /// `None` for what no broker of this cluster wrote, or one that an upgrade has shut out. A key counts only once it is registered, so
    /// that all brokers agree on that whatever their key files hold.
    pub fn open(payload: &[u8], keys: &Keyring, head: &Head, cluster: &str) -> Result<Option<Self>, StoreError> {
        let sealed = rmp_serde::from_slice::<Sealed>(payload).ok().filter(|sealed| head.keys.contains(&sealed.key));
        match sealed.and_then(|sealed| keys.open::<(u8, ByteBuf)>(Sealing::Log, cluster.as_bytes(), &sealed).ok()) {
            None => Ok(None),
            Some((FORMAT, part)) => rmp_serde::from_slice(&part).map_err(newer),
            Some((1, _)) if !migration::is_log_of_format_1(head) => Ok(None),
            Some((1, part)) => {
                let part = migration::read_part(&part).ok_or(StoreError::Damaged("log"))?;
                Ok(Some(Self { is_of_format_1: true, ..part }))
            }
            Some((format, _)) => Err(newer(format!("its format is {format}"))),
        }
    }
}

pub fn encode_batch(commands: &[Command]) -> Result<Vec<u8>, super::TransientError> {
    Ok(rmp_serde::to_vec_named(commands)?)
}

pub fn decode_batch(bytes: &[u8], is_of_format_1: bool) -> Result<Vec<Command>, StoreError> {
    if is_of_format_1 {
        return migration::read_batch(bytes).ok_or(StoreError::Damaged("log"));
    }
    rmp_serde::from_slice(bytes).map_err(newer)
}

fn newer(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unappliable(format!("a peer logged what this version cannot read ({cause}); install a newer one"))
}
