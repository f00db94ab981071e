//! Exit codes, and which error has which.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use countersign_broker::maintenance::MaintenanceError;
use countersign_broker::{ServeError, SettingsError};
use countersign_client::v1::Reason;
use countersign_client::{ConfigError, Error, Refusal, RefusalKind, Word};
use serde_json::json;

use crate::Global;
use crate::output::json::{Whole, plain};
use crate::output::{note, print};

pub type Outcome = Result<Exit, Failure>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit(pub u8);

impl Exit {
    pub const OK: Self = Self(0);
    pub const LOST: Self = Self(1);
    /// A check ran, and found something wrong.
    pub const FOUND_FAULT: Self = Self(1);
    pub const BAD_INPUT: Self = Self(65);
    pub const UNREACHABLE: Self = Self(69);
    pub const IO: Self = Self(74);
    pub const UNDECIDED: Self = Self(75);
    pub const REFUSED: Self = Self(77);
    pub const BAD_CONFIGURATION: Self = Self(78);

    pub fn of_refusal(refusal: &Refusal) -> Self {
        match (refusal.error(), refusal.kind()) {
            (Some(error), _) => Self::of_error(error),
            (None, RefusalKind::Pending | RefusalKind::Expired | RefusalKind::Cancelled) => Self::UNDECIDED,
            (None, _) => Self::REFUSED,
        }
    }

    fn of_error(error: &Error) -> Self {
        match error {
            Error::Config(_) => Self::BAD_CONFIGURATION,
            Error::Unreachable { .. } => Self::UNREACHABLE,
            Error::Rejected { reason, .. } => match reason {
                Reason::Invalid | Reason::TooLarge | Reason::NotFound | Reason::KeyReused | Reason::CursorLost => {
                    Self::BAD_INPUT
                }
                Reason::Unauthenticated | Reason::Suspended => Self::BAD_CONFIGURATION,
                Reason::Busy | Reason::Unavailable | Reason::Internal => Self::UNREACHABLE,
                _ => Self::REFUSED,
            },
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::BAD_INPUT => "invalid",
            Self::UNREACHABLE => "unreachable",
            Self::BAD_CONFIGURATION => "configuration",
            _ => "failed",
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}

#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    reason: Option<Reason>,
    /// `None` if nobody is listening any more.
    message: Option<String>,
    /// What the JSON form has beside the error.
    fields: serde_json::Value,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, reason: None, message: Some(message.to_string()), fields: json!({}) }
    }

    /// Trying again may work.
    pub fn is_passing(&self) -> bool {
        self.exit == Exit::UNREACHABLE
    }

    pub fn message(&self) -> &str {
        self.message.as_deref().unwrap_or_default()
    }

    /// A script needs the id of a request that is still open, and a model its own text.
    pub fn about(self, refusal: &Refusal) -> Self {
        let mut fields = refusal.request().map_or(json!({}), |request| plain(&Whole(request)));
        if let Some(fields) = fields.as_object_mut() {
            fields.extend([("permitted".into(), false.into()), ("notice".into(), refusal.to_string().into())]);
        }
        Self { fields, ..self }
    }

    pub fn report(mut self, global: &Global) -> Exit {
        if let Some(message) = self.message {
            note(format_args!("countersign: {}", countersign_policy::Shown::text(message.trim_end())));
            if global.json {
                let reason = self.reason.map_or_else(|| self.exit.word().into(), Word::word);
                if let Some(fields) = self.fields.as_object_mut() {
                    fields.insert("error".into(), json!({ "reason": reason, "message": message }));
                }
                let _already_failing = print(self.fields);
            }
        }
        self.exit
    }
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self { reason: error.reason(), ..Self::new(Exit::of_error(error), error) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        (&error).into()
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::new(Exit::BAD_CONFIGURATION, error)
    }
}

impl From<SettingsError> for Failure {
    fn from(error: SettingsError) -> Self {
        Self::new(Exit::BAD_CONFIGURATION, error)
    }
}

impl From<ServeError> for Failure {
    fn from(error: ServeError) -> Self {
        Self::new(if error.is_io() { Exit::IO } else { Exit::BAD_CONFIGURATION }, error)
    }
}

impl From<MaintenanceError> for Failure {
    fn from(error: MaintenanceError) -> Self {
        let exit = match error {
            MaintenanceError::Home(_) | MaintenanceError::NoStore(_) => Exit::BAD_CONFIGURATION,
            MaintenanceError::Backup(..) => Exit::BAD_INPUT,
            MaintenanceError::Store(_) => Exit::IO,
        };
        Self::new(exit, error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // As `countersign list | head` would end if the signal were not ignored.
            io::ErrorKind::BrokenPipe => Self { message: None, ..Self::new(Exit(141), "") },
            _ => Self::new(Exit::IO, error),
        }
    }
}
