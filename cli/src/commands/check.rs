use std::io::{self, BufRead, Read};
use std::path::PathBuf;

use countersign_broker::wire;
use countersign_client::{Action, ROUNDS_MAX, Sandbox, Word, observe, v1};
use countersign_policy::{self as policy, ActionError, Asker, Bypass, Judgement, Limits, Policy, Shown, Sight};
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
    /// The policy to judge by [default: the one in force]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Judge one {"tool", "args"} a line from standard input. A line may also have "agent", "context", "job", "site",
    /// "cwd", "project" and "home"
    #[arg(long, conflicts_with = "command")]
    batch: bool,
    /// Under the `confined` preset, as if it were to run outside the sandbox
    #[arg(long)]
    unconfined: bool,
    /// The agent that asks
    #[arg(long, value_name = "NAME", default_value = "local")]
    agent: String,
    /// The context that rules' conditions see
    #[arg(long, value_name = "C", default_value = "cli", ignore_case = true, value_parser = one_of::<v1::Context>(CONTEXTS))]
    context: v1::Context,
    /// The scheduled job that rules' conditions see
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// The time that rules' conditions see, such as 2026-12-24T09:30:00+01:00 [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<jiff::Timestamp>,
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
#[serde(deny_unknown_fields)]
struct Line<'a> {
    tool: String,
    #[serde(borrow)]
    args: &'a RawValue,
    cwd: Option<PathBuf>,
    project: Option<PathBuf>,
    home: Option<PathBuf>,
    agent: Option<String>,
    context: Option<String>,
    job: Option<String>,
    site: Option<String>,
}

struct Checker<'a> {
    options: &'a Check,
    policy: Policy,
    broker_home: String,
}

impl Check {
    pub async fn execute(self, global: &Global) -> Outcome {
        let policy = match &self.policy {
            Some(file) => super::policy::load(file)?.0,
            None => super::policy::in_force(global).await?.policy,
        };
        let broker_home = std::path::absolute(global.home()?.path())?.to_string_lossy().into_owned();
        let checker = Checker { options: &self, policy, broker_home };
        if self.batch { checker.batch() } else { checker.explain(global) }
    }
}

impl Checker<'_> {
    fn asker(&self) -> Asker<'_> {
        let Check { agent, context, job, .. } = self.options;
        let job = job.as_deref().unwrap_or_default();
        let time = self.options.at.unwrap_or_else(jiff::Timestamp::now).try_into().ok();
        Asker { job, time, broker_home: &self.broker_home, ..Asker::new(agent, wire::context(*context)) }
    }

    /// Judges the action as the broker would get it from this machine, at the start of a conversation.
    fn judge(&self, action: Action, asker: &Asker) -> Result<(policy::Action, Judgement), ActionError> {
        let sandbox =
            Sandbox { program: PathBuf::new(), works: || crate::sandbox::own().is_ok_and(|own| (own.works)()) };
        let action = if self.options.unconfined { action.unconfined() } else { action.confinable(&sandbox) };
        let (mut stated, mut rounds) = (v1::Action { observes: true, ..action.to_wire() }, 0);
        loop {
            let place = wire::place(&mut stated.clone(), Sight::Live);
            let action = policy::Action::new(&stated.tool, &stated.args, place, &Limits::default())?;
            let mut judgement = self.policy.judge(&action, asker);
            rounds += 1;
            if judgement.looks.is_empty() || rounds == ROUNDS_MAX {
                return Ok((action, judgement));
            }
            stated
                .observations
                .extend(observe(&wire::looks(std::mem::take(&mut judgement.looks), None), sandbox.works));
        }
    }

    fn explain(&self, global: &Global) -> Outcome {
        let action = match self.options.command.as_slice() {
            [shell_text] => Action::shell(shell_text),
            words => Action::program(words.iter().map(String::as_str)),
        };
        let action = self.options.project.place(action, self.options.cwd.clone());
        let action = self.options.site.iter().fold(action, Action::at_site);
        let (action, judgement) =
            self.judge(action, &self.asker()).map_err(|error| Failure::new(Exit::BAD_INPUT, error))?;
        let effects = judgement.explain(&action);
        let mut result = outcome(&judgement);
        let listed =
            effects.iter().map(|one| json!({ "effect": one.effect, "verdict": one.verdict.as_str(), "why": one.why }));
        result.insert("effects".into(), listed.collect());
        let rows = effects.iter().map(|one| [one.verdict.as_str().into(), one.effect.clone(), one.why.clone()]);
        let remark = match judgement.bypass {
            Some(Bypass::Observe) => " (policy only observes, so it would be let through)",
            Some(_) => " (only because mode is off)",
            None if judgement.confinement.is_some() => " (confined)",
            None => "",
        };
        let table = text::table(["VERDICT", "EFFECT", "WHY"], rows, "It has no effects.");
        if global.json {
            print(json!(result))
        } else {
            print(format_args!("{}{remark}\n\n{table}", verdict(&judgement)))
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
        let Line { tool, args, cwd, project, home, agent, context, job, site } = serde_json::from_slice(json)
            .map_err(|error| format!(r#"expected one {{"tool", "args"}} object in UTF-8: {error}"#))?;
        let action = home.into_iter().fold(Action::tool(tool, args.get()), Action::with_home);
        let action = self.options.project.place(action, cwd.or(self.options.cwd.clone()));
        let action = project.into_iter().fold(action, Action::in_project);
        let action = site.or(self.options.site.clone()).into_iter().fold(action, Action::at_site);
        let named = |word: String| {
            v1::Context::from_word(&word).map(wire::context).ok_or("`context` must be cli, chat, cron or headless")
        };
        let usual = self.asker();
        let asker = Asker {
            agent: agent.as_deref().unwrap_or(usual.agent),
            context: context.map(named).transpose()?.unwrap_or(usual.context),
            job: job.as_deref().unwrap_or(usual.job),
            ..usual
        };
        self.judge(action, &asker).map(|(_, judgement)| judgement).map_err(|error| error.to_string())
    }
}

/// A policy that only observes is checked for what it would do.
fn verdict(judgement: &Judgement) -> &'static str {
    if judgement.observes { judgement.unbypassed } else { judgement.verdict }.as_str()
}

fn outcome(judgement: &Judgement) -> serde_json::Map<String, serde_json::Value> {
    let fields =
        [("verdict", json!(verdict(judgement))), ("floor", json!(judgement.floor)), ("rules", json!(judgement.rules))];
    fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
