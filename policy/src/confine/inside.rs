//! Whether a command can run in a sandbox, and what that must show it.

use std::collections::BTreeSet;

use super::Confinement;
use super::lists::{LISTS, operands};
use crate::budget::Budget;
use crate::effect::{Access, Behaviour, Details, Kind, Run, Target};
use crate::evaluate::Evaluator;
use crate::judge::{Finding, Inputs};
use crate::observation::FileKind;
use crate::path::Path;
use crate::preset::{self, DEFAULT_RULES};
use crate::reason::{Reason, Source};
use crate::rule::{Fit, PathPattern, Pattern, Rule};
use crate::{Verdict, glob, workspace};

/// Each is a mount, or is moved in and out.
const PLACES_MAX: usize = 64;

/// How an effect bears on the choice to use a sandbox. An effect that must run outside has no role.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It is the same in a sandbox and outside.
    Neutral,
    /// It calls for a sandbox, and is safe inside one.
    Contained,
    /// It reaches a server on loopback. In a sandbox that can only be one that the command itself has started.
    Local,
}

#[derive(Default)]
pub(super) struct Plan {
    roles: Vec<Role>,
    workspaces: BTreeSet<String>,
    readable: BTreeSet<String>,
    temporary: BTreeSet<String>,
}

/// `None` if the command needs the outside or a person, or has no need of a sandbox.
pub(super) fn plan(
    inputs: &Inputs,
    evaluator: &mut Evaluator,
    findings: &[Finding],
    budget: &mut Budget,
) -> Option<Plan> {
    let is_built_in = |name: &str| DEFAULT_RULES.named(name).is_some() && inputs.policy.rule_named(name).is_none();
    let is_doubt = evaluator.interner.lists_where(|reason| match reason.source {
        Source::Nothing | Source::Remark => true,
        // The sandbox guards what the built-in rules do.
        Source::Preset => reason.uncertain,
        Source::Rule => reason.uncertain && is_built_in(&reason.name),
        Source::Floor | Source::Budget => false,
    });
    let mut planner = Planner { inputs, evaluator, budget, plan: Plan::default() };
    planner.workspace(&inputs.origin.project);
    planner.folder(&inputs.origin.cwd)?;
    for Finding { effect, verdict, reasons } in findings {
        let role = planner.role(&effect.kind, &effect.details)?;
        let is_settled = role != Role::Neutral && *verdict == Verdict::Ask && is_doubt.get(*reasons) == Some(&true);
        (*verdict == Verdict::Allow || is_settled).then_some(())?;
        planner.plan.roles.push(role);
    }
    let plan = planner.plan;
    let runs = findings.iter().zip(&plan.roles).filter(|(finding, _)| matches!(finding.effect.kind, Kind::Run(_)));
    let may_serve = runs.clone().any(|(finding, role)| *role == Role::Contained && is_code(&finding.effect.kind));
    let has_reason = plan.roles.contains(&Role::Contained) && (may_serve || !plan.roles.contains(&Role::Local));
    let fits = !plan.workspaces.is_empty() && plan.workspaces.len() + plan.temporary.len() <= PLACES_MAX;
    (has_reason && fits).then_some(plan)
}

/// Only what the command starts in the background could answer it.
fn is_code(kind: &Kind) -> bool {
    matches!(kind, Kind::Run(run) if run.behaviour != Behaviour::Understood && !["curl", "wget", "git"].contains(&run.name()))
}

struct Planner<'p, 'a> {
    inputs: &'p Inputs<'p>,
    evaluator: &'p mut Evaluator<'a>,
    budget: &'p mut Budget,
    plan: Plan,
}

impl Planner<'_, '_> {
    fn role(&mut self, kind: &Kind, details: &Details) -> Option<Role> {
        match kind {
            Kind::Run(run) => self.run(run),
            Kind::File(access, path) => self.file(*access, path, details),
            Kind::Send(Target::Web { url, .. }) => {
                ["localhost", "127.0.0.1", "[::1]"].contains(&url.host_str()?).then_some(Role::Local)
            }
            Kind::Opaque(_) => Some(Role::Contained),
            Kind::ToolCall { .. } => Some(Role::Neutral),
            Kind::Send(_) | Kind::ForkBomb => None,
        }
    }

    fn run(&mut self, run: &Run) -> Option<Role> {
        let is_understood = run.behaviour == Behaviour::Understood;
        let is_file_tool = is_understood && ["rm", "rmdir", "unlink", "truncate"].contains(&run.name());
        let is_blind_transfer = !is_understood && ["curl", "wget"].contains(&run.name());
        if run.behaviour == Behaviour::Reveals || is_blind_transfer || (LISTS.needs_outside(run) && !is_file_tool) {
            return None;
        }
        for directory in run.directories.iter().filter(|directory| !directory.unknown) {
            self.folder(directory)?;
        }
        if let Some(location) = run.location.as_ref().filter(|location| !location.unknown) {
            self.is_visible(location).then_some(())?;
        }
        if run.name() == "git" {
            let reaches_remote = operands(run)
                .next()
                .is_some_and(|word| ["ls-remote", "push", "fetch", "pull", "clone"].contains(&word));
            let is_scratch = run
                .directories
                .iter()
                .all(|directory| self.inputs.workspace.root_of(directory).is_none() && self.temporary(directory));
            return (!reaches_remote && (is_understood || is_scratch || LISTS.is_git_read(run)))
                .then_some(Role::Contained);
        }
        Some(if is_understood && !LISTS.is_steered(run) { Role::Neutral } else { Role::Contained })
    }

    fn file(&mut self, access: Access, path: &Path, details: &Details) -> Option<Role> {
        let is_removal = matches!(access, Access::Remove | Access::Move);
        if path.unknown || matches!(access, Access::Mention | Access::Climb | Access::Branch) {
            let _lent_if_it_can_be = self.workspace(path) || self.temporary(path);
            return Some(if path.unknown && !is_removal && access != Access::Mention {
                Role::Contained
            } else {
                Role::Neutral
            });
        }
        if !self.workspace(path) {
            let is_device = path.names.first().is_some_and(|top| top == "dev");
            return match self.temporary(path) {
                // What an earlier command left in the scratch folder is not in the real one yet.
                true => Some(Role::Contained),
                false => (is_device || (!access.changes() && self.is_visible(path))).then_some(Role::Neutral),
            };
        }
        if access.changes() {
            let limits = self.evaluator.coding_rules(&Kind::File(access, path.clone()), self.budget).ok()?;
            limits.iter().all(|found| found.fit != Fit::Yes).then_some(())?;
        }
        let is_unsure = !path.is_certain() && !is_removal && details.search.is_none() && access != Access::List;
        Some(if is_unsure && access.changes() { Role::Contained } else { Role::Neutral })
    }

    /// A command's working directory must be visible in the sandbox.
    fn folder(&mut self, directory: &Path) -> Option<()> {
        (self.workspace(directory) || self.temporary(directory) || self.is_visible(directory)).then_some(())
    }

    /// Whether `path` is in a workspace, which then is one of the sandbox's.
    fn workspace(&mut self, path: &Path) -> bool {
        let Inputs { workspace, disk, origin, .. } = self.inputs;
        let Some(root) = workspace.root_of(path) else { return false };
        let checkout = |path: &Path| {
            let found = disk.at(&path.split_at_hole().0).filter(|found| !found.repository.is_empty())?;
            Some((Path::default().join(&found.worktree), Path::default().join(&found.repository)))
        };
        if let Some((worktree, repository)) = checkout(&root) {
            // Git needs the rest of a larger repository, and the main checkout's history.
            let outer = [worktree, repository].into_iter().filter(|outer| !outer.is_within(&root));
            let is_fit = |outer: &Path| {
                workspace::is_project(outer, origin)
                    && checkout(&root).is_some_and(|(worktree, _)| workspace::is_project(&worktree, origin))
            };
            self.plan.readable.extend(outer.filter(is_fit).map(|outer| outer.text()));
        }
        // It may lie in an agent's settings, which are not writable themselves.
        if path.names.iter().skip(root.names.len()).any(|name| name == "worktrees") {
            let inner =
                checkout(path).filter(|(inner, repository)| inner.is_within(&root) && !repository.is_within(inner));
            self.plan.workspaces.extend(inner.map(|(inner, _)| inner.text()));
        }
        self.plan.workspaces.insert(root.text());
        true
    }

    /// Whether `path` is the agent's own in `/tmp`, which then is lent to the sandbox.
    fn temporary(&mut self, path: &Path) -> bool {
        let (names, inputs) = (path.stem(), self.inputs);
        let entry = Path { names: names.iter().take(2).cloned().collect(), ..Path::default() };
        if path.unknown || names.first().is_none_or(|top| top != "tmp") {
            return false;
        } else if names.len() == 1 {
            return path.is_certain();
        } else if !inputs.workspace.is_scratch(&entry.join("x"), &Details::default()) && inputs.disk.is_visible() {
            return false;
        }
        // Claude Code's folder also holds its own files, and those of other conversations.
        if workspace::is_agents_temporary(&entry) {
            let own = names.iter().position(|name| name == "scratchpad").and_then(|at| names.get(..=at));
            let own = own.map(|names| Path { names: names.to_vec(), ..Path::default() });
            let own = own.filter(|own| {
                inputs.disk.at(own).is_some_and(|found| found.kind == FileKind::Folder && found.real.is_empty())
            });
            self.plan.workspaces.extend(own.as_ref().map(Path::text));
            return own.is_some();
        }
        self.plan.temporary.extend(entry.names.last().filter(|_| inputs.disk.is_visible()).cloned());
        true
    }

    fn is_visible(&mut self, path: &Path) -> bool {
        let (root, home) = (Path::default(), &self.inputs.origin.home);
        let system = LISTS.system.split_whitespace().chain(["/proc/self", "/proc/cpuinfo", "/proc/meminfo"]);
        let own = LISTS.toolchains.split_whitespace().map(|name| home.join(name));
        let readable = self.plan.readable.iter().map(String::as_str);
        system.chain(readable).map(|name| root.join(name)).chain(own).any(|folder| path.is_within(&folder))
            || self.workspace(path)
            || self.temporary(path)
    }
}

impl Plan {
    pub fn apply(self, inputs: &Inputs, evaluator: &mut Evaluator, findings: &mut [Finding]) -> Confinement {
        let reasons =
            evaluator.interner.single(Verdict::Allow, Reason::built_in(Source::Preset, preset::CONFINED, None));
        for (finding, _) in findings.iter_mut().zip(&self.roles).filter(|(_, role)| **role != Role::Neutral) {
            (finding.verdict, finding.reasons) = (Verdict::Allow, reasons);
        }
        let usual_home = inputs.origin.home.join(".local/share/countersign");
        Confinement {
            workspaces: Vec::from_iter(self.workspaces),
            readable: Vec::from_iter(self.readable),
            temporary: Vec::from_iter(self.temporary),
            hidden: Vec::from_iter(
                Some(&inputs.origin.broker_home).filter(|home| **home != usual_home).map(Path::text),
            ),
            rules: path_rules(inputs, evaluator),
            commands: Vec::from_iter(BTreeSet::from_iter(findings.iter().filter_map(command_line))),
        }
    }
}

fn command_line(finding: &Finding) -> Option<String> {
    let Kind::Run(run) = &finding.effect.kind else { return None };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c);
    let quoted = |word: &String| match !word.is_empty() && word.chars().all(is_plain) {
        true => word.clone(),
        false => format!("'{}'", glob::readable(word).replace('\'', r#"'"'"'"#)),
    };
    Some(Vec::from_iter(run.words.iter().map(quoted)).join(" ")).filter(|line| !line.is_empty())
}

/// What the operator's policy changes about the paths that are guarded, as a policy of its own.
fn path_rules(inputs: &Inputs, evaluator: &mut Evaluator) -> String {
    let disabled = preset::built_in_rules().filter(|rule| !inputs.is_enabled(rule)).map(|rule| rule.name.as_str());
    let disabled = Some(Vec::from_iter(disabled)).filter(|names| !names.is_empty());
    let mut text = disabled.map(|names| format!("disable = {}\n", toml::Value::from(names))).unwrap_or_default();
    let mut written = BTreeSet::new();
    for (position, Rule { patterns, except, verdict, .. }) in inputs.policy.rules.rules.iter().enumerate() {
        let [mut reads, mut writes] = [Vec::new(), Vec::new()];
        for pattern in patterns.iter().filter(|_| *verdict != Verdict::Allow) {
            match pattern {
                Pattern::Read(pattern) => reads.push(pattern.text()),
                Pattern::Write(pattern) => writes.push(pattern.text()),
                _ => {}
            }
        }
        if !(reads.is_empty() && writes.is_empty()) && evaluator.applies(position) != Ok(false) {
            let lists =
                [("read", reads), ("write", writes), ("except", except.iter().map(PathPattern::text).collect())];
            let lines = lists.into_iter().filter(|(_, list)| !list.is_empty());
            written
                .insert(String::from_iter(lines.map(|(key, list)| format!("{key} = {}\n", toml::Value::from(list)))));
        }
    }
    text.extend(written.iter().map(|lines| format!("[[rule]]\n{lines}verdict = \"deny\"\n")));
    text
}
