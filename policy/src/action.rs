//! An action: a tool, its arguments, and where it would run.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use crate::confine::Sandbox;
use crate::json::{ITEMS_MAX, Json, quote};
use crate::observation::Sight;
use crate::path::Path;

const TOOL_BYTES_MAX: usize = 256;
const PLACE_BYTES_MAX: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub action_bytes: usize,
    pub json_depth: usize,
    /// Longer shell text is not refused: it is opaque, and asks.
    pub shell_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Limits { action_bytes: 4 << 20, json_depth: 64, shell_bytes: 256 << 10 }
    }
}

/// Where an action would run. An empty `cwd` or `home` is unknown.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Place {
    pub site: String,
    /// Where the agent was set to work. A model may choose `cwd`, but not this. If empty, it is `cwd`.
    pub project: String,
    /// Where else a restriction's relative paths start. They change no effect, and so are not in the digest.
    pub other_projects: Vec<String>,
    pub cwd: String,
    pub home: String,
    /// A path as written in the arguments, and where symbolic links really lead. Both are judged.
    pub links: BTreeMap<String, String>,
    pub sight: Sight,
    pub sandbox: Sandbox,
}

impl Place {
    /// The links that the asker has stated or observed. An approval holds only while they lead to the same places.
    pub fn all_links(&self) -> BTreeMap<&str, &str> {
        let root = Path::default();
        let observed = self.sight.observations().iter();
        let observed =
            observed.filter(|found| !found.real.is_empty() && root.join(&found.real) != root.join(&found.path));
        let observed = observed.map(|found| (&found.path, &found.real));
        self.links.iter().chain(observed).map(|(from, to)| (from.as_str(), to.as_str())).collect()
    }
}

/// Why an action cannot be judged. No variant quotes the arguments, so these are safe to log.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, miette::Diagnostic)]
pub enum ActionError {
    #[error("the action is {bytes} bytes, over the limit action_bytes = {limit}")]
    #[diagnostic(help("split it into smaller actions"))]
    TooLarge { bytes: usize, limit: usize },
    #[error("the arguments are nested deeper than the limit json_depth = {limit}")]
    TooDeep { limit: usize },
    #[error("the arguments' lists and objects are over the limit of {ITEMS_MAX} items in all")]
    TooManyItems,
    #[error("the site, project, working directory or home is over the limit of {PLACE_BYTES_MAX} bytes")]
    PlaceTooLong,
    #[error("the arguments have a duplicate key at line {line} column {column}")]
    #[diagnostic(help("give each key once: programs disagree on which one counts"))]
    DuplicateKey { line: usize, column: usize },
    #[error("the arguments are not valid JSON: {0}")]
    NotJson(String),
    #[error("the arguments must be a JSON object")]
    #[diagnostic(help(r#"for example {{"command": "ls"}}"#))]
    NotAnObject,
    #[error("a tool name is 1 to {TOOL_BYTES_MAX} bytes, without control characters")]
    BadTool,
}

impl ActionError {
    pub fn is_over_limit(&self) -> bool {
        matches!(self, Self::TooLarge { .. } | Self::TooDeep { .. } | Self::TooManyItems | Self::PlaceTooLong)
    }
}

#[derive(Clone)]
pub struct Action {
    tool: String,
    place: Place,
    pub(crate) args: Json,
    pub(crate) shell_bytes_max: usize,
    pub(crate) read_only_hint: bool,
}

impl Action {
    pub fn new(tool: &str, args_json: &str, mut place: Place, limits: &Limits) -> Result<Action, ActionError> {
        if tool.is_empty() || tool.len() > TOOL_BYTES_MAX || tool.chars().any(char::is_control) {
            return Err(ActionError::BadTool);
        }
        let bytes = args_json.len() + place.links.iter().map(|(from, to)| from.len() + to.len()).sum::<usize>();
        if bytes > limits.action_bytes {
            return Err(ActionError::TooLarge { bytes, limit: limits.action_bytes });
        }
        if place.project.is_empty() {
            place.project.clone_from(&place.cwd);
        }
        if [&place.site, &place.project, &place.cwd, &place.home].iter().any(|part| part.len() > PLACE_BYTES_MAX) {
            return Err(ActionError::PlaceTooLong);
        }
        match Json::parse(args_json.trim_start_matches('\u{feff}'), limits.json_depth)? {
            args @ Json::Object(_) => Ok(Action {
                tool: tool.to_owned(),
                place,
                args,
                shell_bytes_max: limits.shell_bytes,
                read_only_hint: false,
            }),
            _ => Err(ActionError::NotAnObject),
        }
    }

    /// The tool says that it changes nothing. That counts only where policy has `trust_read_only`.
    pub fn with_read_only_hint(self, read_only_hint: bool) -> Action {
        Action { read_only_hint, ..self }
    }

    pub fn read_only_hint(&self) -> bool {
        self.read_only_hint
    }

    pub fn tool(&self) -> &str {
        &self.tool
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The bytes to digest: `["action/1",tool,site,project,cwd,home,links,args]` as compact JSON with sorted keys.
    pub fn canonical(&self) -> Vec<u8> {
        let Place { site, project, cwd, home, .. } = &self.place;
        let mut out = String::from("[");
        for part in ["action/1", &self.tool, site, project, cwd, home] {
            out.push_str(&quote(part));
            out.push(',');
        }
        let links = self.place.all_links().into_iter().map(|(from, to)| (from.to_owned(), Json::String(to.to_owned())));
        Json::Object(links.collect()).write(&mut out);
        out.push(',');
        self.args.write(&mut out);
        out.push(']');
        out.into_bytes()
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.args.get(key)?.as_str()
    }
}

/// Arguments stay out of logs, even by accident.
impl fmt::Debug for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Action").field("tool", &self.tool).finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Context {
    Cli,
    Chat,
    Cron,
    Headless,
}

impl Context {
    pub const ALL: [Context; 4] = [Context::Cli, Context::Chat, Context::Cron, Context::Headless];

    pub fn as_str(self) -> &'static str {
        match self {
            Context::Cli => "cli",
            Context::Chat => "chat",
            Context::Cron => "cron",
            Context::Headless => "headless",
        }
    }
}

/// Who asks, as the broker has established it.
#[derive(Debug, Clone, Copy)]
pub struct Asker<'a> {
    pub agent: &'a str,
    pub context: Context,
    /// The scheduled job that asks, or empty.
    pub job: &'a str,
    /// The agent's own yolo switch. It counts only where `self_bypass = true`.
    pub wishes_bypass: bool,
    pub broker_home: &'a str,
    /// Without it, a condition that looks at the time fails.
    pub time: Option<SystemTime>,
    /// The rules whose budgets have no room for this action.
    pub spent: &'a [String],
}

impl<'a> Asker<'a> {
    /// Outside any job, with every budget whole, and with no time and no broker's home.
    pub const fn new(agent: &'a str, context: Context) -> Self {
        Asker { agent, context, job: "", wishes_bypass: false, broker_home: "", time: None, spent: &[] }
    }
}
