use std::io::{self, BufRead, Read};
use std::path::PathBuf;

use countersign_client::{Action, v1};
use countersign_policy::{
    self as policy, ActionError, Asker, Context, Judgement, Limits, Place, Policy, STARTER, Shown,
};
use serde_json::json;
use serde_json::value::RawValue;

use super::ask::Project;
use super::{CONTEXTS, one_of};
use crate::output::{note, print, text};
use crate::{Exit, Failure, Global, Outcome};

/// Room on a line of a batch for everything but the arguments.
const ENVELOPE_BYTES: usize = 16 << 10;

#[derive(clap::Args)]
pub struct Check {
    /// The policy to judge by [default: the starter policy]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Judge one {"tool", "args", "cwd", "project", "home"} a line from standard input
    #[arg(long, conflicts_with = "command")]
    batch: bool,
    /// The agent that asks
    #[arg(long, value_name = "NAME", default_value = "local")]
    agent: String,
    /// The context that rules' conditions see
    #[arg(long, value_name = "C", default_value = "cli", ignore_case = true, value_parser = one_of::<v1::Context>(CONTEXTS))]
    context: v1::Context,
    /// The scheduled job that rules' conditions see
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// The site [default: this one]
    #[arg(long, value_name = "NAME")]
    site: Option<String>,
    /// The working directory [default: this one]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    #[command(flatten)]
    project: Project,
    /// Shell text as one argument, or a program and its arguments. It is not run
    #[arg(required_unless_present = "batch", trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(serde::Deserialize)]
struct Line<'a> {
    tool: String,
    #[serde(borrow)]
    args: &'a RawValue,
    cwd: Option<PathBuf>,
    project: Option<PathBuf>,
    home: Option<PathBuf>,
}

struct Checker<'a> {
    options: &'a Check,
    policy: Policy,
    broker_home: String,
}

impl Check {
    pub fn execute(self, global: &Global) -> Outcome {
        let policy = match &self.policy {
            Some(file) => super::policy::load(file)?.0,
            None => Policy::parse("the starter policy", STARTER)
                .map_err(|error| Failure::new(Exit::BAD_CONFIGURATION, error))?,
        };
        let broker_home = std::path::absolute(global.home()?.path())?.to_string_lossy().into_owned();
        let own = global.home()?.path().join("policy.toml");
        if self.policy.is_none() && std::fs::read_to_string(&own).is_ok_and(|text| text != STARTER) {
            note(format_args!("countersign: this is the starter policy; for yours, add --policy {}", own.display()));
        }
        let checker = Checker { options: &self, policy, broker_home };
        if self.batch { checker.batch() } else { checker.explain(global) }
    }
}

impl Checker<'_> {
    /// Judges the action as the broker would get it from this machine, with its symbolic links followed.
    fn judge(&self, action: Action) -> Result<(policy::Action, Judgement), ActionError> {
        let Check { agent, context, site, .. } = self.options;
        let v1::Action { tool, args, site: this_site, project, other_projects, cwd, home, links, .. } =
            action.to_wire();
        let place = Place { site: site.clone().unwrap_or(this_site), project, other_projects, cwd, home, links };
        let action = policy::Action::new(&tool, &args, place, &Limits::default())?;
        let context = match context {
            v1::Context::Cli => Context::Cli,
            v1::Context::Chat => Context::Chat,
            v1::Context::Cron => Context::Cron,
            _ => Context::Headless,
        };
        let job = self.options.job.as_deref().unwrap_or_default();
        let judgement = self
            .policy
            .judge(&action, &Asker { agent, context, job, wishes_bypass: false, broker_home: &self.broker_home });
        Ok((action, judgement))
    }

    fn explain(&self, global: &Global) -> Outcome {
        let action = match self.options.command.as_slice() {
            [shell_text] => Action::shell(shell_text),
            words => Action::program(words.iter().map(String::as_str)),
        };
        let action = self.options.project.place(action, self.options.cwd.clone());
        let (action, judgement) = self.judge(action).map_err(|error| Failure::new(Exit::BAD_INPUT, error))?;
        let effects = judgement.explain(&action);
        let mut result = outcome(&judgement);
        let listed =
            effects.iter().map(|one| json!({ "effect": one.effect, "verdict": one.verdict.as_str(), "why": one.why }));
        result.insert("effects".into(), listed.collect());
        let rows = effects.iter().map(|one| [one.verdict.as_str().into(), one.effect.clone(), one.why.clone()]);
        let remark = if judgement.bypass.is_some() { " (only because mode is off)" } else { "" };
        let table = text::table(["VERDICT", "EFFECT", "WHY"], rows, "It has no effects.");
        if global.json {
            print(json!(result))
        } else {
            print(format_args!("{}{remark}\n\n{table}", judgement.verdict.as_str()))
        }?;
        Ok(Exit::OK)
    }

    /// Every line that is not blank gets one line in answer, so that a caller can pair them.
    fn batch(&self) -> Outcome {
        let bytes_max = Limits::default().action_bytes + ENVELOPE_BYTES;
        let (mut input, mut exit) = (io::stdin().lock(), Exit::OK);
        for number in 1.. {
            let mut line = Vec::new();
            if input.by_ref().take(bytes_max as u64).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let answer = if line.len() == bytes_max && !line.ends_with(b"\n") {
                input.skip_until(b'\n')?;
                Err(format!("the line is over the limit action_bytes = {}", Limits::default().action_bytes))
            } else if json.is_empty() {
                continue;
            } else {
                self.line(json)
            };
            match answer {
                Ok(judgement) => print(json!(outcome(&judgement)))?,
                Err(error) => {
                    let error = Shown::line(&format!("line {number}: {error}")).to_string();
                    note(format_args!("countersign: {error}"));
                    print(json!({ "verdict": "deny", "floor": false, "rules": [], "error": error }))?;
                    exit = Exit::BAD_INPUT;
                }
            }
        }
        Ok(exit)
    }

    fn line(&self, json: &[u8]) -> Result<Judgement, String> {
        let Line { tool, args, cwd, project, home } = serde_json::from_slice(json)
            .map_err(|error| format!(r#"expected one {{"tool", "args"}} object in UTF-8: {error}"#))?;
        let action = home.into_iter().fold(Action::tool(tool, args.get()), Action::with_home);
        let action = self.options.project.place(action, cwd.or(self.options.cwd.clone()));
        let action = project.into_iter().fold(action, Action::in_project);
        self.judge(action).map(|(_, judgement)| judgement).map_err(|error| error.to_string())
    }
}

fn outcome(judgement: &Judgement) -> serde_json::Map<String, serde_json::Value> {
    let fields = [
        ("verdict", json!(judgement.verdict.as_str())),
        ("floor", json!(judgement.floor)),
        ("rules", json!(judgement.rules)),
    ];
    fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
