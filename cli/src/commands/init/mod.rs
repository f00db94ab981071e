//! `init`: from nothing to a gated agent.

mod policy;

use std::io::{self, IsTerminal};
use std::time::Duration;

use countersign_adapters::hook::Host;
use countersign_adapters::install::{self, Change, Target};
use countersign_client::{Action, Ask, Client, Context, RefusalKind, rpc, v1};
use countersign_policy::Shown;
use serde_json::json;

use super::install::{Install, describe, failure, next_step};
use super::service::{NO_MANAGER, Service};
use crate::output::note;
use crate::{Exit, Failure, Global, Outcome};

const AGENTS: [&str; 5] = ["claude", "codex", "gemini", "cursor", "hermes"];

#[derive(clap::Args)]
pub struct Init {
    /// Do not ask before making the changes
    #[arg(long, short)]
    yes: bool,
    /// Only record what would have been asked, and leave each agent's own prompts in charge
    #[arg(long, conflicts_with = "remove")]
    observe: bool,
    /// Take out the hooks and the service. The home, with its policy and audit trail, stays
    #[arg(long)]
    remove: bool,
}

impl Init {
    pub async fn execute(self, global: &Global) -> Outcome {
        let home = global.home()?;
        let (service, mut notes) = (Service::of(&home)?, Vec::new());
        let policy = (!self.remove)
            .then(|| policy::plan(&home.path().join("policy.toml"), self.observe, &mut notes))
            .transpose()?;
        let definition = service.definition(!self.remove)?.filter(Change::changes_anything);
        let (mut hooks, mut gated) = (Vec::new(), Vec::new());
        for agent in AGENTS.into_iter().filter(|agent| self.remove || is_here(agent)) {
            match Install::of(agent, self.remove).plan(global).await {
                Ok(changes) => {
                    hooks.extend(changes);
                    gated.push(agent);
                    if let Some(host) = Host::named(agent).filter(|_| !self.remove)
                        && let Err(why) = install::can_confine(host, None).await
                    {
                        notes.push(format!("{agent} will ask before each script, as it cannot confine them: {why}."));
                    }
                }
                Err(error) if self.remove => return Err(error),
                Err(error) => notes.push(format!("{agent} is not gated: {}", error.message())),
            }
        }
        let own: Vec<&Change> = policy.iter().filter(|change| change.changes_anything()).chain(&definition).collect();
        let changes: Vec<&Change> = own.iter().copied().chain(&hooks).collect();
        let planned: Vec<_> = changes.iter().map(|change| describe(change, true)).collect();
        if !self.yes && !changes.is_empty() && !is_confirmed(&planned, &notes)? {
            return Err(Failure::new(Exit::UNDECIDED, "nothing was changed; add --yes to go ahead without a terminal"));
        }

        let mut lines: Vec<_> = changes.iter().map(|change| describe(change, false)).collect();
        let listed: Vec<_> =
            changes.iter().map(|it| json!({ "path": it.path, "action": it.verb(), "diff": it.diff() })).collect();
        let apply = |changes: &[&Change]| changes.iter().try_for_each(|change| change.apply()).map_err(failure);
        if self.remove {
            // An agent whose hook has no broker can do nothing, so the hooks go first and come last.
            apply(&Vec::from_iter(&hooks))?;
            service.stop().await?;
            apply(&own)?;
            lines.push(format!(
                "The hooks and the service are out. Your policy and audit trail stay in {}.",
                home.path().display()
            ));
            return global.finish(&json!({ "changes": listed }), lines.join("\n"));
        }
        make_home(home.path())?;
        apply(&own)?;
        let admin = service.start(definition.is_some()).await?;
        if let Some(policy) = policy.as_ref().filter(|change| change.changes_anything()) {
            // A broker that was running would notice the file only in a moment.
            rpc!(admin, admin.apply_policy, v1::ApplyPolicyRequest { text: std::fs::read_to_string(&policy.path)? })
                .await?;
        }
        apply(&Vec::from_iter(&hooks))?;

        notes.extend(
            service
                .manager
                .is_none()
                .then(|| format!("The broker runs in the background until this machine restarts. {NO_MANAGER}")),
        );
        notes.extend(
            gated.iter().map(|agent| {
                format!("{agent}: {}", next_step(&Host::named(agent).map_or(Target::Hermes, Target::Hook)))
            }),
        );
        notes.extend(
            gated.is_empty().then(|| "No agent was found. Run `countersign init` again once you have one.".to_owned()),
        );
        let (card, link) = (test_card(&service).await?, inbox_link(&admin).await?);
        lines.extend(notes.iter().map(|note| Shown::text(note).to_string()));
        lines.push(card.as_ref().map_or("\nPolicy asks nobody, so there is no test card.".into(), |id| {
            format!("\nA test card is waiting: {id}")
        }));
        lines.push(format!(
            "Inbox: {}",
            link.clone().unwrap_or(format!("{} (sign in with `countersign login --web`)", admin.url()))
        ));
        let result = json!({ "changes": listed, "agents": gated, "notes": notes, "url": admin.url(), "inbox": link, "test_card": card });
        global.finish(&result, lines.join("\n"))
    }
}

fn is_here(agent: &str) -> bool {
    let settings = Host::named(agent).map_or_else(install::hermes_settings, install::settings_file);
    which::which(agent).is_ok() || settings.is_ok_and(|file| file.parent().is_some_and(|folder| folder.is_dir()))
}

fn make_home(folder: &std::path::Path) -> io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::create_dir_all(folder.parent().unwrap_or(folder))?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn is_confirmed(planned: &[String], notes: &[String]) -> io::Result<bool> {
    note(planned.join("\n\n"));
    notes.iter().for_each(|one| note(Shown::text(one)));
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    note("\nMake these changes? [y/N]");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

pub const TEST_TOOL: &str = "countersign.test";

/// Its id, unless policy lets it through. Approving it does nothing.
async fn test_card(service: &Service) -> Result<Option<String>, Failure> {
    let Some(agent) = service.client("agent.token") else { return Ok(None) };
    let action = Action::tool(TEST_TOOL, json!({ "note": "This is a test. Approve it or deny it: nothing will run." }));
    let ask = Ask::new(action.in_project("/").in_directory("/"))
        .session("init")
        .context(Context::Cli)
        .patience(Duration::ZERO);
    Ok(match agent.gate(ask).await {
        Err(refusal) if refusal.kind() == RefusalKind::Pending => refusal.request().map(|request| request.id.clone()),
        Err(refusal) => refusal.error().map_or(Ok(None), |error| Err(Failure::from(error)))?,
        Ok(_permit) => None,
    })
}

/// Only at a terminal: a log is no place for an admin's sign-in.
async fn inbox_link(admin: &Client) -> Result<Option<String>, Failure> {
    Ok(if io::stdout().is_terminal() { Some(countersign_inbox::sign_in_link(admin).await?.url) } else { None })
}
