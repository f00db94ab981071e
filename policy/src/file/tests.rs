//! Reading `[[test]]` tables, and holding a policy to them.

use std::ops::Range;
use std::time::SystemTime;

use super::Mistake;
use super::value::Value;
use crate::{Action, Asker, Context, Limits, Place, Policy, Verdict};

const TESTS_MAX: usize = 1000;
const HOME: &str = "/home/user";
const PROJECT: &str = "/home/user/project";

/// An action, and the verdict that the policy must give it.
pub(crate) struct Test {
    span: Range<usize>,
    action: Action,
    agent: String,
    context: Context,
    job: String,
    time: Option<SystemTime>,
    verdict: Verdict,
}

pub(super) fn read(tests: Value) -> Result<Vec<Test>, Mistake> {
    if tests.items().len() > TESTS_MAX {
        return Err(tests.mistake(format!("a policy has {TESTS_MAX} tests at most")));
    }
    tests.each(read_test)
}

fn read_test(value: Value) -> Result<Test, Mistake> {
    let mut table = value.table()?;
    table.get("name", Value::text)?;
    let (command, tool) = (table.get("command", Value::text)?, table.get("tool", Value::text)?);
    let args = table.get("args", Value::json)?;
    let verdict = table.get("verdict", |value| value.keyword(&Verdict::ALL.map(|each| (each.as_str(), each))))?;
    let context = table.get("context", |value| value.keyword(&Context::ALL.map(|each| (each.as_str(), each))))?;
    let agent = table.get("agent", |value| value.agent(&value.text()?))?.unwrap_or("local".to_owned());
    let (job, site) = (table.get("job", Value::text)?.unwrap_or_default(), table.get("site", Value::text)?);
    let time = table.get("time", Value::instant)?;
    let home = table.get("home", Value::text)?.unwrap_or(HOME.to_owned());
    let mut folder = |key| {
        Ok(table
            .get(key, Value::text)?
            .map(|path| path.strip_prefix('~').map_or(path.clone(), |rest| format!("{home}{rest}"))))
    };
    let (project, cwd) = (folder("project")?, folder("cwd")?);
    table.finish()?;

    let (tool, args) = match (command, tool, args) {
        (Some(command), None, None) => ("shell".to_owned(), serde_json::json!({ "command": command })),
        (None, Some(tool), args) => (tool, args.unwrap_or(serde_json::json!({}))),
        _ => {
            return Err(value
                .mistake("a test states one action")
                .help("give it a `command`, or a `tool` with its `args`"));
        }
    };
    let verdict = verdict
        .ok_or_else(|| value.mistake("this test has no verdict").help(r#"add verdict = "allow", "ask" or "deny""#))?;
    let cwd = cwd.or(project.clone()).unwrap_or(PROJECT.to_owned());
    let place =
        Place { site: site.unwrap_or_default(), project: project.unwrap_or_default(), cwd, home, ..Place::default() };
    let action = Action::new(&tool, &args.to_string(), place, &Limits::default())
        .map_err(|error| value.mistake(error.to_string()))?;
    let context = context.unwrap_or(if job.is_empty() { Context::Cli } else { Context::Cron });
    Ok(Test { span: value.span(), action, agent, context, job, time, verdict })
}

impl Test {
    /// The mode does not count, so that switching it never stops the file from loading.
    pub fn run(&self, policy: &Policy) -> Result<(), (Range<usize>, String)> {
        let Test { agent, context, job, time, action, .. } = self;
        let judgement = policy.judge(action, &Asker { job, time: *time, ..Asker::new(agent, *context) });
        if judgement.unbypassed == self.verdict {
            return Ok(());
        }
        let (wanted, got, rules) = (self.verdict.as_str(), judgement.unbypassed.as_str(), judgement.rules.join(", "));
        Err((
            self.span.clone(),
            format!("the test of `{}` expects {wanted}, and gets {got} ({rules})", judgement.summary(action)),
        ))
    }
}
