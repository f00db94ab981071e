use std::path::PathBuf;
use std::time::Duration;

use countersign_adapters::hook::Host;
use countersign_adapters::install::{self, Change, InstallError, Invocation, Target};
use countersign_client::{Context, Word};
use countersign_policy::Shown;
use serde_json::json;

use super::{CONTEXTS, one_of};
use crate::output::note;
use crate::{Exit, Failure, Global, Outcome};

const USUAL_WAIT: Duration = Duration::from_secs(540);
const BAD_USAGE: Exit = Exit(2);

#[derive(clap::Args)]
pub struct Install {
    #[arg(ignore_case = true, value_parser = ["claude", "codex", "gemini", "cursor", "hermes"])]
    host: String,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Take out what `install` put in
    #[arg(long, conflicts_with_all = ["context", "wait"])]
    remove: bool,
    /// Whether anyone is there to wait for [default: cli, or chat for a shim]
    #[arg(long, value_name = "C", ignore_case = true, value_parser = one_of::<Context>(CONTEXTS))]
    context: Option<Context>,
    /// How long the hook waits for people. The host's time-out is set to match [default: 9m]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration, conflicts_with = "shim")]
    wait: Option<Duration>,
    /// For codex: in place of the hook, put a `codex` in this folder that runs `countersign codex`
    #[arg(long, value_name = "DIR")]
    shim: Option<PathBuf>,
    /// For codex: the real one [default: the first codex on PATH that is not a shim]
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
}

impl Install {
    /// With every option at its default.
    pub fn of(host: &str, remove: bool) -> Self {
        Self { host: host.into(), dry_run: false, remove, context: None, wait: None, shim: None, program: None }
    }

    pub async fn plan(&self, global: &Global) -> Result<Vec<Change>, Failure> {
        let (target, mut invocation) = (self.target()?, (!self.remove).then(|| self.invocation(global)).transpose()?);
        if let (Target::Hook(host), Some(invocation)) = (&target, &mut invocation)
            && install::can_confine(*host, self.program.as_deref()).await.is_ok()
        {
            invocation.options.push("--confine".into());
        }
        install::plan(&target, invocation.as_ref()).await.map_err(failure)
    }

    pub async fn execute(self, global: &Global) -> Outcome {
        let target = self.target()?;
        let changes = self.plan(global).await?;
        if !self.dry_run {
            changes.iter().try_for_each(Change::apply).map_err(failure)?;
        }

        let listed: Vec<_> = (changes.iter())
            .map(|it| json!({ "path": it.path.to_string_lossy(), "action": it.verb(), "diff": it.diff() }))
            .collect();
        let result = json!({ "host": self.host.to_lowercase(), "dry_run": self.dry_run, "changes": listed });
        let lines: Vec<_> = changes.iter().map(|change| describe(change, self.dry_run)).collect();
        let text = match (lines.is_empty(), self.remove) {
            (true, true) => "Nothing to remove.".into(),
            (true, false) => "Already installed.".into(),
            (false, _) => lines.join("\n"),
        };
        global.finish(&result, text)?;
        if !self.remove && !self.dry_run && !global.json {
            note(next_step(&target));
        }
        Ok(Exit::OK)
    }

    fn target(&self) -> Result<Target, Failure> {
        match (Host::named(&self.host), &self.shim) {
            (Some(Host::Codex), Some(folder)) => Ok(Target::CodexShim(std::path::absolute(folder)?)),
            (Some(host @ Host::Codex), None) => Ok(Target::Hook(host)),
            _ if self.shim.is_some() || self.program.is_some() => {
                Err(Failure::new(BAD_USAGE, "--shim and --program are for codex alone"))
            }
            (Some(host), _) => Ok(Target::Hook(host)),
            (None, _) if self.context.is_some() || self.wait.is_some() => {
                Err(Failure::new(BAD_USAGE, "Hermes's plugin works out its own --context and --wait"))
            }
            (None, _) => Ok(Target::Hermes),
        }
    }

    fn invocation(&self, global: &Global) -> Result<Invocation, Failure> {
        let mut countersign = vec![std::env::current_exe()?.to_string_lossy().into_owned()];
        // A host that is started from a desktop or by cron has not read the shell's profile.
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if global.profile.is_some() || is_set("COUNTERSIGN_HOME") || is_set("COUNTERSIGN_PROFILE") {
            let home = std::path::absolute(global.home()?.path())?;
            let home = format!("COUNTERSIGN_HOME={}", home.display());
            countersign.splice(..0, ["env".into(), "-u".into(), "COUNTERSIGN_PROFILE".into(), home]);
        }
        let context = self.context.unwrap_or(if self.shim.is_some() { Context::Chat } else { Context::Cli });
        Ok(Invocation {
            countersign,
            options: vec!["--context".into(), context.word()],
            wait: self.wait.unwrap_or(USUAL_WAIT),
            codex: self.program.clone(),
        })
    }
}

pub fn describe(change: &Change, is_planned: bool) -> String {
    let (verb, path) = (change.verb(), change.path.display());
    if is_planned {
        format!("Would {verb} {path}:\n{}", Shown::text(change.diff().trim_end()))
    } else {
        let (first, rest) = verb.split_at(1);
        format!("{}{rest}d {path}", first.to_uppercase())
    }
}

pub fn next_step(target: &Target) -> String {
    match target {
        Target::Hook(host) => {
            let own_prompts = match host {
                Host::Claude | Host::Codex => "",
                Host::Gemini => " To be asked only once, start it as `gemini --yolo`: the hook still holds.",
                Host::Cursor => " To be asked only once, turn on its auto-run: the hook still holds.",
            };
            format!("Restart the agent. Its tool calls are denied whenever the broker is not running.{own_prompts}")
        }
        Target::CodexShim(folder) => format!("Put {} first on the PATH of whatever starts Codex.", folder.display()),
        Target::Hermes => "Hermes is gated only once the Python package countersign-sdk is in its environment.".into(),
    }
}

pub fn failure(error: InstallError) -> Failure {
    Failure::new(if matches!(error, InstallError::Write(..)) { Exit::IO } else { Exit::BAD_CONFIGURATION }, error)
}
