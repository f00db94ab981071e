//! The values of a jobs file. Each is validated as it is deserialized, so that its error has a line number.

use std::path::Path;
use std::time::Duration;

use countersign_client::is_name;
use countersign_client::v1::Overlap;
use serde::Deserialize;

use crate::schedule::{Schedule, zone};

/// The shells whose syntax policy can parse.
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];
const INTERVAL_MAX: Duration = Duration::from_hours(30 * 24);
/// Under what Linux allows one argument or variable.
const TEXT_BYTES_MAX: usize = 100 << 10;
const TARGET_BYTES_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    One,
    Each,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Missed {
    Skip,
    RunLatest,
}

macro_rules! checked {
    ($(#[$more:meta])* $name:ident($inner:ty), $check:expr) => {
        #[derive(Clone, Deserialize)]
        $(#[$more])*
        #[serde(try_from = "String")]
        pub struct $name(pub $inner);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let check: fn(String) -> Result<$inner, String> = $check;
                check(text).map(Self)
            }
        }
    };
}

checked!(
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    Name(String),
    |name| require(is_name(&name), name, "a job's name must match [a-z0-9_-]+ and have 64 characters at most")
);
checked!(
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    Variable(String),
    |name| {
        let name = require(!name.is_empty() && !name.contains(['=', '\0']), name, "this cannot name a variable")?;
        require(!name.starts_with("COUNTERSIGN_"), name, "the runner sets the COUNTERSIGN_ variables itself")
    }
);
checked!(Text(String), text);
checked!(Command(String), |command| {
    require(!command.trim().is_empty(), text(command.replace("\r\n", "\n"))?, "the command is empty")
});
checked!(Expression(String), |expression| match Schedule::new(&expression, "UTC") {
    Ok(_) => Ok(expression),
    Err(error) => Err(error.to_string()),
});
checked!(Zone(String), |name| zone(&name).map(|_| name).map_err(|error| error.to_string()));
checked!(Shell(String), |shell| {
    let is_known = SHELLS.iter().any(|known| Path::new(&shell).ends_with(known));
    require(is_known, shell, &format!("policy can judge commands for these shells only: {}", SHELLS.join(", ")))
});
checked!(Interval(Duration), |text| {
    let interval = humantime::parse_duration(&text.to_lowercase()).ok();
    interval
        .filter(|interval| !interval.is_zero() && *interval <= INTERVAL_MAX)
        .ok_or_else(|| "a duration looks like \"90s\", \"15m\" or \"12h\", and is above zero and up to 30 days".into())
});
checked!(Target(String), |target| {
    let is_plain = target.len() <= TARGET_BYTES_MAX && target.bytes().all(|byte| byte.is_ascii_graphic());
    let has_parts = target.split_once(':').is_some_and(|(platform, chat)| is_name(platform) && !chat.is_empty());
    require(is_plain && has_parts, target, "a target looks like \"slack:C0OPS\" or \"webhook:ops\"")
});
checked!(On(Placement), |word| keyword(&word, &[("one", Placement::One), ("each", Placement::Each)]));
checked!(IfMissed(Missed), |word| keyword(&word, &[("skip", Missed::Skip), ("run_latest", Missed::RunLatest)]));
checked!(IfOverlapping(Overlap), |word| {
    keyword(&word, &[("skip", Overlap::Skip), ("wait", Overlap::Wait), ("allow", Overlap::Allow)])
});

fn require(holds: bool, text: String, otherwise: &str) -> Result<String, String> {
    if holds { Ok(text) } else { Err(otherwise.into()) }
}

fn text(text: String) -> Result<String, String> {
    let text = require(text.len() <= TEXT_BYTES_MAX, text, "this is over the limit of 100 KiB")?;
    require(!text.contains('\0'), text, "this may not hold a NUL character")
}

fn keyword<T: Copy>(word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(word.trim()));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let choices: Vec<_> = choices.iter().map(|(choice, _)| format!("{choice:?}")).collect();
        format!("{word:?} is not one of {}", choices.join(", "))
    })
}
