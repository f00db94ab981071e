//! Turning a classic crontab into a jobs file.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::process::PATH;
use crate::schedule::{Schedule, zone};
use crate::values::{Command, Shell, Text, Variable};

const NAME_BYTES_MAX: usize = 48;
/// Commands that only prepare for the real one, and would make a poor name for a job.
const PRELUDES: [&str; 8] = ["cd", "test", "[", "sleep", "command", ".", "source", "export"];
const WRAPPERS: [&str; 9] = ["sh", "bash", "env", "nice", "exec", "python", "python3", "php", "perl"];
/// Other programs that are given a command, and that this host may lack.
const RUNNERS: [&str; 9] = ["chronic", "cronic", "run-one", "runitor", "node", "npm", "ruby", "zsh", "sudo"];
const SERVICE_ACCOUNTS: [&str; 8] =
    ["root", "www-data", "apache", "nobody", "postgres", "ubuntu", "ec2-user", "jenkins"];

pub struct Options<'a> {
    /// Each job's line has a user after its schedule, as in `/etc/crontab`.
    pub has_users: bool,
    /// For the jobs before any `CRON_TZ`.
    pub time_zone: &'a str,
}

#[derive(Default, Serialize)]
pub struct Import {
    pub jobs: Vec<Imported>,
    pub left_out: Vec<LeftOut>,
}

#[derive(Serialize)]
pub struct Imported {
    pub name: String,
    pub line: usize,
    pub schedule: String,
    pub time_zone: String,
    pub command: String,
    pub user: Option<String>,
    pub shell: Option<String>,
    pub env: BTreeMap<String, String>,
    /// The comment lines just above it.
    #[serde(skip)]
    comments: Vec<String>,
}

#[derive(Serialize)]
pub struct LeftOut {
    pub line: usize,
    pub why: String,
    /// The line is not understood, as opposed to having no counterpart here.
    pub is_error: bool,
}

enum Problem {
    Error(String),
    NoCounterpart(&'static str),
}

impl<T: std::fmt::Display> From<T> for Problem {
    fn from(error: T) -> Self {
        Self::Error(error.to_string())
    }
}

/// What the lines so far have set for those that follow.
struct Reader {
    has_users: bool,
    time_zone: String,
    shell: Option<String>,
    env: BTreeMap<String, String>,
    comments: Vec<String>,
    names: BTreeSet<String>,
}

pub fn import(crontab: &str, options: &Options) -> Import {
    let mut reader = Reader {
        has_users: options.has_users,
        time_zone: options.time_zone.into(),
        shell: None,
        env: BTreeMap::new(),
        comments: Vec::new(),
        names: BTreeSet::new(),
    };
    let mut import = Import::default();
    for (text, line) in crontab.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
        if text.starts_with('#') && !text.contains('\r') {
            reader.comments.push(text.replace(char::is_control, " "));
            continue;
        }
        let read = match assignment(text) {
            _ if text.is_empty() => Ok(()),
            _ if text.contains('\r') => Err("lines must end in LF or CRLF, and this one holds a lone CR".into()),
            Some((name, value)) => reader.set(name, value, options),
            None => reader.job(text, line).map(|job| import.jobs.push(job)),
        };
        reader.comments.clear();
        import.left_out.extend(read.err().map(|problem| match problem {
            Problem::Error(why) => LeftOut { line, why, is_error: true },
            Problem::NoCounterpart(why) => LeftOut { line, why: why.into(), is_error: false },
        }));
    }
    import
}

impl Reader {
    fn set(&mut self, name: &str, value: &str, options: &Options) -> Result<(), Problem> {
        match name {
            "MAILTO" | "MAILFROM" if value.is_empty() => {}
            "MAILTO" | "MAILFROM" => {
                return Err(Problem::NoCounterpart("no mail is sent: output goes to the log, and `notify` is told"));
            }
            "RANDOM_DELAY" => return Err(Problem::NoCounterpart("jobs start on time, with no random delay")),
            // A bad value is kept too, so that no job below is carried over with the one before.
            "CRON_TZ" => {
                self.time_zone = if value.is_empty() { options.time_zone } else { value }.into();
                zone(&self.time_zone)?;
            }
            "SHELL" => drop(Shell::try_from(self.shell.insert(value.into()).clone())?),
            _ => {
                self.env.insert(Variable::try_from(name.to_owned())?.0, Text::try_from(value.to_owned())?.0);
            }
        }
        Ok(())
    }

    fn job(&mut self, mut rest: &str, line: usize) -> Result<Imported, Problem> {
        // Cronie's mark for a job that is not to be logged.
        rest = rest.strip_prefix('-').unwrap_or(rest);
        let count = if rest.starts_with('@') { 1 } else { 5 };
        let fields: Vec<_> = (0..count).map(|_| next_word(&mut rest)).collect();
        if fields.first().is_some_and(|event| event.eq_ignore_ascii_case("@reboot")) {
            return Err(Problem::NoCounterpart("@reboot is not a time; start it from the service manager"));
        }
        let schedule = Schedule::new(&fields.join(" "), &self.time_zone)?;
        let user = self.has_users.then(|| next_word(&mut rest).to_owned());
        // Cron's own options, for no mail and no log line.
        while ["-n", "-q"].contains(&next_word(&mut { rest })) {
            next_word(&mut rest);
        }
        match next_word(&mut { rest }) {
            _ if !self.has_users && self.starts_with_user(rest) => {
                return Err(
                    "this line seems to name a user; import it with --system, or give its program's full path".into()
                );
            }
            word if word.starts_with(['*', '?']) => return Err("a crontab's schedule has five fields, not six".into()),
            _ => {}
        }
        let command = Command::try_from(with_input(rest)?)?.0;
        Ok(Imported {
            shell: self.shell.clone().map(Shell::try_from).transpose()?.map(|shell| shell.0),
            name: self.unused_name(&name_for(rest)),
            line,
            schedule: schedule.expression().into(),
            time_zone: schedule.time_zone().into(),
            command,
            user,
            env: self.env.clone(),
            comments: std::mem::take(&mut self.comments),
        })
    }

    /// The crontab may be another host's, so a name can be a user's without an account here.
    fn starts_with_user(&self, mut command: &str) -> bool {
        let (name, next) = (next_word(&mut command), next_word(&mut command));
        let folders = self.env.get("PATH").map_or(PATH, String::as_str);
        let is_program = [&PRELUDES[..], &WRAPPERS, &RUNNERS].concat().contains(&name)
            || std::env::split_paths(folders).any(|folder| folder.join(name).is_file());
        let is_account = SERVICE_ACCOUNTS.contains(&name) || uzers::get_user_by_name(name).is_some();
        let starts_a_command = [&PRELUDES[..], &WRAPPERS].concat().contains(&next) && next != "." && next != "export"
            || next.contains("bin/")
            || (next.starts_with('/') && next.ends_with(".sh"));
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        is_name && !is_program && !next.is_empty() && (is_account || starts_a_command)
    }

    fn unused_name(&mut self, wanted: &str) -> String {
        let mut names = std::iter::once(wanted.to_owned()).chain((2..).map(|count| format!("{wanted}-{count}")));
        names.find(|name| self.names.insert(name.clone())).unwrap_or_default()
    }
}

fn next_word<'a>(text: &mut &'a str) -> &'a str {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    *text = rest.trim_start();
    word
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    fn unquoted(text: &str) -> &str {
        let text = text.trim();
        ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(text)
    }
    let (name, value) = line.split_once('=')?;
    (!name.trim().contains(char::is_whitespace)).then(|| (unquoted(name), unquoted(value)))
}

/// In a crontab the first `%` starts the command's input, each later one ends a line of it, and `\%`
/// is a percent sign. The input becomes a here-document, so that policy judges it too.
fn with_input(text: &str) -> Result<String, &'static str> {
    let (mut whole, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' => whole.push('\n'),
            '\\' => match characters.next() {
                Some('%') => whole.push('%'),
                next => whole.extend(['\\'].into_iter().chain(next)),
            },
            _ => whole.push(character),
        }
    }
    let Some((command, input)) = whole.split_once('\n') else { return Ok(whole) };
    if is_cut_short(command) {
        return Err(
            "cron ends a command at the first `%`, here inside quotes or brackets; write `\\%` for a percent sign",
        );
    }
    let mut end = "END".to_owned();
    while input.lines().any(|line| line == end) {
        end.push('_');
    }
    Ok(format!("{{ {command}\n}} <<'{end}'\n{}\n{end}", input.strip_suffix('\n').unwrap_or(input)))
}

/// Whether a quote or a bracket is still open at the end.
fn is_cut_short(command: &str) -> bool {
    let (mut open, mut characters) = (Vec::new(), command.chars());
    while let Some(character) = characters.next() {
        match (open.last(), character) {
            (Some(closer), _) if *closer == character => drop(open.pop()),
            (Some('\''), _) => {}
            (_, '\\') => drop(characters.next()),
            (Some('"'), _) => {}
            (_, '\'' | '"' | '`') => open.push(character),
            (_, '(') => open.push(')'),
            (_, '{') => open.push('}'),
            _ => {}
        }
    }
    !open.is_empty()
}

/// Names a job after the first program that does its work.
fn name_for(command: &str) -> String {
    let program = |part: &str| {
        let words = part.split_whitespace().filter(|word| !word.contains('=') && !word.starts_with('-'));
        let name = words.filter_map(|word| word.rsplit('/').next()).find(|name| !WRAPPERS.contains(name))?;
        let stem = name.split('.').find(|part| !part.is_empty()).filter(|_| !PRELUDES.contains(&name))?;
        let letters = stem.chars().filter(|letter| letter.is_ascii_alphanumeric() || "-_".contains(*letter));
        Some(letters.take(NAME_BYTES_MAX).collect::<String>().to_lowercase()).filter(|name| !name.is_empty())
    };
    command.split(['&', '|', ';', '(', '{', '%']).find_map(program).unwrap_or("job".into())
}

fn quoted(text: &str) -> toml::Value {
    text.into()
}

impl Import {
    pub fn jobs_file(&self) -> String {
        let mut lines: Vec<_> = (self.left_out.iter())
            .map(|left| format!("# Line {} is left out: {}", left.line, left.why.replace(char::is_control, " ")))
            .collect();
        // A crontab runs on every host that has it.
        lines.push("[defaults]\non = \"each\"".into());
        for job in &self.jobs {
            lines.push(String::new());
            lines.extend(job.comments.iter().cloned());
            lines.push(format!("[jobs.{}]", job.name));
            let values = [
                ("schedule", Some(&job.schedule)),
                ("time_zone", Some(&job.time_zone)),
                ("command", Some(&job.command)),
                ("user", job.user.as_ref()),
                ("shell", job.shell.as_ref()),
            ];
            lines.extend(values.iter().filter_map(|(key, value)| Some(format!("{key} = {}", quoted((*value)?)))));
            if !job.env.is_empty() {
                lines.push(format!("env = {}", toml::Value::from(job.env.clone())));
            }
        }
        lines.join("\n")
    }

    /// Policy rules that allow each command, exactly as it is, to its own job of the runners named `agent`.
    pub fn allow_rules(&self, agent: &str) -> String {
        let rule = |job: &Imported| {
            // A JSON string is a CEL string too.
            let when = format!("job == \"{}\" && args.command == {}", job.name, serde_json::json!(job.command));
            format!(
                "[[rule]]\nname = \"job {}\"\ntool = [\"shell\"]\nagents = [{}]\nwhen = {}\nverdict = \"allow\"",
                job.name,
                quoted(agent),
                quoted(&when)
            )
        };
        self.jobs.iter().map(rule).collect::<Vec<_>>().join("\n\n")
    }
}
