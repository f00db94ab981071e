//! What commands print. Results go to standard output, and remarks to standard error.

pub mod card;
pub mod json;
pub mod text;

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::{Exit, Global, Outcome};

/// In one write, so that a reader does not see half of it.
pub fn print(line: impl Display) -> io::Result<()> {
    io::stdout().write_all(format!("{line}\n").as_bytes())
}

pub fn note(line: impl Display) {
    let _nowhere_left_to_say_so = io::stderr().write_all(format!("{line}\n").as_bytes());
}

impl Global {
    /// Ends a command with its result, as JSON or as `text`.
    pub fn finish(&self, result: &impl Serialize, text: impl Display) -> Outcome {
        if self.json { print(json::plain(result)) } else { print(text) }?;
        Ok(Exit::OK)
    }
}
