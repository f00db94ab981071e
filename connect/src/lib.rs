//! What the broker and the SDK both need to connect: secrets and settings from files and, with the feature `nats`, NATS.

#[cfg(feature = "nats")]
mod nats;
mod secret_file;
mod unseen;

#[cfg(feature = "nats")]
pub use self::nats::{NatsError, NatsSettings};
pub use self::secret_file::{SecretFileError, read_secret};
pub use self::unseen::unseen_cause;
