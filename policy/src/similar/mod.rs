//! Grants for similar actions: which could cover each held effect, and the one that a card offers.

mod rules;
mod usage;

use std::collections::BTreeSet;

use usage::{Usage, is_about_credentials, is_grave};
pub(crate) use usage::{is_interpreter, runs_anything};

use crate::budget::Budget;
use crate::effect::{Access, Details, Kind, LOOKUP, Run, Target};
use crate::evaluate::Evaluator;
use crate::json::Json;
use crate::judge::{Finding, Inputs};
use crate::path::Path;
use crate::reason::{Reason, Source};
use crate::rule::Fit;
use crate::{Verdict, glob, tools, workspace};

/// An action with more distinct effects than this gets no grant for similar actions.
const NEEDS_MAX: usize = 16;
const HELD_MAX: usize = 64;
const MENTIONS_MAX: usize = 256;
/// So that a card stays short.
const OFFERED_MAX: usize = 4;
const TEXT_BYTES_MAX: usize = 200;
/// A tool with such a word in its name, or such an argument, runs whatever it is given.
const RUNS_CODE: &str = "bash cmd code command eval evaluate exec execute monitor powershell script shell sql terminal";

/// What grants for similar actions could do for a held action.
#[derive(Clone)]
pub struct Similar {
    /// For each held effect, the keys of which any one covers it. They hold text of the action.
    pub needs: Vec<Vec<String>>,
    pub offer: Option<Offer>,
    pub(crate) parts: BTreeSet<Vec<Part>>,
}

/// The one wider grant that a card offers.
#[derive(Clone)]
pub struct Offer {
    /// What the grant is found by.
    pub keys: Vec<String>,
    pub(crate) parts: Vec<Part>,
    /// The repository or the project, as a person would write it.
    pub(crate) scope: String,
}

/// One thing that a grant covers.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Part {
    /// `run`, `write`, `send` or `tool`, as in a rule.
    pub key: &'static str,
    pub text: String,
    /// Where a program runs, if that is not the grant's own repository.
    pub elsewhere: String,
}

struct Need {
    covered_by: Vec<Part>,
    /// The first is named on the card, and the others are careful forms of it.
    offered: Vec<Part>,
}

impl Need {
    fn of(key: &'static str, text: String) -> Need {
        let parts = vec![Part { key, text, elsewhere: String::new() }];
        Need { covered_by: parts.clone(), offered: parts }
    }
}

/// Also allows the findings that a rule with `similar = true` covers.
pub(crate) fn find(
    inputs: &Inputs,
    evaluator: &mut Evaluator,
    findings: &mut [Finding],
    budget: &mut Budget,
) -> Option<Similar> {
    let held: Vec<usize> =
        (0..findings.len()).filter(|at| findings.get(*at).is_some_and(|one| one.verdict > Verdict::Allow)).collect();
    if held.is_empty() || held.len() > HELD_MAX || findings.iter().any(|finding| finding.verdict == Verdict::Deny) {
        return None;
    }
    let is_unruled = |reason: &Reason| matches!(reason.source, Source::Nothing | Source::Preset | Source::Remark);
    let unruled = evaluator.interner.lists_where(is_unruled);
    let grantable = evaluator.interner.lists_where(|reason| is_unruled(reason) || reason.offers_similar);
    let mut finder = Finder { inputs, evaluator, budget, scope: GrantScope::of(inputs), mentions: 0 };
    let mut needs: Vec<(usize, Option<Need>)> = Vec::new();
    for at in held {
        let finding = findings.get(at)?;
        let is_grantable = grantable.get(finding.reasons) == Some(&true);
        // A runner's use names the command that it runs.
        let outer = finding.effect.cause.filter(|_| matches!(finding.effect.kind, Kind::Run(_)) && is_grantable);
        if outer.is_some_and(|outer| needs.iter().any(|(at, need)| *at == outer.effect && need.is_some())) {
            needs.push((at, Some(Need { covered_by: Vec::new(), offered: Vec::new() })));
        } else {
            needs.push((at, is_grantable.then(|| finder.need(at, findings)).flatten()));
        }
    }

    let mut allowed = Vec::new();
    needs.retain(|(at, need)| {
        let Some((finding, need)) = findings.get_mut(*at).zip(need.as_ref()) else { return true };
        let inherited = allowed.iter().find(|(at, _)| finding.effect.cause.is_some_and(|outer| outer.effect == *at));
        let reasons = match inherited.filter(|_| need.covered_by.is_empty()) {
            _ if unruled.get(finding.reasons) != Some(&true) => None,
            Some((_, reasons)) => Some(*reasons),
            None => rules::allowing(inputs, finder.evaluator, &need.covered_by),
        };
        let Some(reasons) = reasons else { return true };
        (finding.verdict, finding.reasons) = (Verdict::Allow, reasons);
        allowed.push((*at, reasons));
        false
    });
    // An inner command that is still held has no need of its own to stand on.
    let is_orphan = |at: usize| {
        findings
            .get(at)
            .and_then(|one| one.effect.cause)
            .is_some_and(|outer| allowed.iter().any(|(at, _)| *at == outer.effect))
    };
    let needs = needs.into_iter().map(|(at, need)| need.filter(|need| !need.covered_by.is_empty() || !is_orphan(at)));
    let mut needs: Vec<Need> = needs.collect::<Option<_>>()?;
    needs.retain(|need| !need.covered_by.is_empty());
    finder.scope.similar(inputs, needs)
}

/// What a grant belongs to: the project's repository, or else the project.
struct GrantScope {
    /// The repository's own folder, which its worktrees share.
    repository: Option<String>,
    folder: Path,
}

impl GrantScope {
    fn of(inputs: &Inputs) -> GrantScope {
        let project = &inputs.origin.project;
        let repository =
            inputs.disk.at(project).map(|found| found.repository.clone()).filter(|folder| !folder.is_empty());
        let folder = match repository.as_deref().map(|folder| folder.strip_suffix("/.git").unwrap_or(folder)) {
            Some(checkout) => Path::default().join(checkout),
            None => project.clone(),
        };
        GrantScope { repository, folder }
    }

    /// The names of `path` below the checkout that holds it, if that is one of this repository.
    fn below(&self, inputs: &Inputs, path: &Path) -> Option<Vec<String>> {
        let found = inputs.disk.at(&path.split_at_hole().0);
        let root = match (found, &self.repository) {
            (Some(found), Some(own)) => {
                Some(Path::default().join(&found.worktree)).filter(|_| found.repository == *own)?
            }
            (Some(found), None) if !found.repository.is_empty() => return None,
            _ => self.folder.clone(),
        };
        let real = inputs.disk.resolve(path).unwrap_or_else(|| path.clone());
        real.is_within(&root).then(|| real.names.get(root.names.len()..).unwrap_or_default().to_vec())
    }

    fn spell(&self, inputs: &Inputs, path: &Path) -> String {
        match self.below(inputs, path) {
            Some(names) => [&[".".to_owned()], names.as_slice()].concat().join("/"),
            None => inputs.origin.abbreviate(&inputs.disk.resolve(path).unwrap_or_else(|| path.clone())),
        }
    }

    fn similar(&self, inputs: &Inputs, needs: Vec<Need>) -> Option<Similar> {
        let (place, scope) = (inputs.action.place(), self.folder.text());
        let key = |part: &Part| {
            serde_json::json!(["similar/1", place.site, place.home, scope, part.key, part.text, part.elsewhere])
                .to_string()
        };
        let mut parts: Vec<Part> = Vec::new();
        for need in &needs {
            if !need.covered_by.iter().any(|part| parts.contains(part)) {
                parts.extend(need.offered.first().cloned());
            }
        }
        let offered = needs.iter().filter(|need| need.offered.first().is_some_and(|part| parts.contains(part)));
        let keys: BTreeSet<String> = offered.flat_map(|need| &need.offered).map(key).collect();
        let fits = parts.len() <= OFFERED_MAX
            && parts.iter().all(|part| part.text.len() + part.elsewhere.len() <= TEXT_BYTES_MAX);
        let offer =
            fits.then(|| Offer { keys: Vec::from_iter(keys), parts, scope: inputs.origin.abbreviate(&self.folder) });
        let parts: BTreeSet<Vec<Part>> = needs.into_iter().map(|need| need.covered_by).collect();
        let needs = parts.iter().map(|any| any.iter().map(key).collect()).collect();
        (1..=NEEDS_MAX).contains(&parts.len()).then_some(Similar { needs, offer, parts })
    }
}

struct Finder<'f, 'a> {
    inputs: &'f Inputs<'f>,
    evaluator: &'f mut Evaluator<'a>,
    budget: &'f mut Budget,
    scope: GrantScope,
    mentions: usize,
}

impl Finder<'_, '_> {
    /// `None` if no grant for similar actions may cover the finding at this position.
    fn need(&mut self, at: usize, findings: &[Finding]) -> Option<Need> {
        let effect = &findings.get(at)?.effect;
        // It would let through, without limit, larger calls than the budget does.
        if self.evaluator.has_limit(&effect.kind, self.budget).ok()? {
            return None;
        }
        match &effect.kind {
            Kind::Run(run) => {
                let later = findings.iter().skip(at).map(|finding| &finding.effect);
                for own in later.filter(|own| own.cause.is_some_and(|cause| cause.effect == at)) {
                    if let Kind::File(Access::Mention, path) = &own.kind {
                        self.harmless_to_read(path)?;
                    }
                }
                self.run(run)
            }
            Kind::File(Access::Write, path) => self.write(path, &effect.details),
            Kind::Send(Target::Web { method, url }) if method != "DELETE" => {
                let origin =
                    if method == LOOKUP { url.host_str()?.to_owned() } else { url.origin().ascii_serialization() };
                Some(Need::of("send", format!("{method} {origin}")))
            }
            Kind::Send(Target::Chat(chat)) if !chat.contains([',', ';', '\n']) && !chat.is_empty() => {
                Some(Need::of("send", chat.split('/').next()?.to_owned()))
            }
            Kind::ToolCall { .. } => self.call(),
            _ => None,
        }
    }

    /// A program may read any path that it is given.
    fn harmless_to_read(&mut self, path: &Path) -> Option<()> {
        self.mentions += 1;
        let is_prose = path.unknown || path.names.iter().any(|name| name.contains('\n') || name.len() > 255);
        if self.mentions > MENTIONS_MAX || is_prose {
            return is_prose.then_some(());
        }
        for path in [path].into_iter().chain(&self.inputs.disk.resolve(path)) {
            let is_restricted = self.evaluator.restricts_reading(path, self.budget).ok()?;
            (!is_restricted && !crate::disk::may_hold_secret(path, self.inputs.origin)).then_some(())?;
        }
        Some(())
    }

    fn run(&mut self, run: &Run) -> Option<Need> {
        let (inputs, scope) = (self.inputs, &self.scope);
        let script = |text: &str| {
            let spellings: BTreeSet<_> = run
                .directories
                .iter()
                .map(|directory| directory.join(text))
                .map(|path| {
                    let is_input = path.names.first().is_some_and(|top| top == "dev" || top == "proc");
                    (path.is_certain() && !is_input).then(|| scope.spell(inputs, &path))
                })
                .collect();
            spellings.first().filter(|_| spellings.len() == 1)?.clone()
        };
        let usage = Usage::of(run, &script)?;
        let mut elsewhere = BTreeSet::new();
        for directory in &run.directories {
            directory.is_certain().then_some(())?;
            if scope.below(inputs, directory).is_none() {
                let is_scratch = inputs.workspace.is_own_folder(directory);
                elsewhere.insert(if is_scratch {
                    "a scratch folder".to_owned()
                } else {
                    scope.spell(inputs, directory)
                });
            }
        }
        let elsewhere = Vec::from_iter(elsewhere).join(" or ");
        let part = |text| Part { key: "run", text, elsewhere: elsewhere.clone() };
        let covered_by = [usage.text()].into_iter().chain(usage.by_default_remote()).map(part).collect();
        Some(Need { covered_by, offered: vec![part(usage.text()), part(usage.careful())] })
    }

    fn write(&mut self, path: &Path, details: &Details) -> Option<Need> {
        let inputs = self.inputs;
        let (certain, _) = path.split_at_hole();
        if path.unknown
            || inputs.workspace.loses(path, details)
            || self.evaluator.restricts_reading(path, self.budget).ok()?
        {
            return None;
        }
        let limits = self.evaluator.coding_rules(&Kind::File(Access::Write, path.clone()), self.budget).ok()?;
        let is_protected = limits.iter().any(|found| found.rule.verdict != Verdict::Allow && found.fit != Fit::No);
        // A link is an effect of its own, so each end is spelled as it stands.
        let spelled = match inputs.disk.resolve(path) {
            Some(_) => inputs.origin.abbreviate(&certain),
            None => self.scope.spell(inputs, &certain),
        };
        let part = |text: String| Part { key: "write", text, elsewhere: String::new() };
        let mut covered_by = Vec::from_iter(path.is_certain().then(|| part(spelled.clone())));
        let (mut folder, mut text) = match path.is_certain() {
            true => (path.parent(), spelled.rsplit_once('/').map(|(parent, _)| parent)),
            false => (Some(certain), Some(spelled.as_str())),
        };
        while let Some((up, name)) =
            folder.zip(text).filter(|(up, _)| !is_protected && workspace::is_project(up, inputs.origin))
        {
            covered_by.push(part(format!("{name}/")));
            (folder, text) = (up.parent(), name.rsplit_once('/').map(|(parent, _)| parent));
        }
        // An agent reads a skill's files together, so permission to write its `SKILL.md` covers them all.
        let skill = spelled.rsplit_once("/skills/").and_then(|(above, rest)| Some((above, rest.split_once('/')?.0)));
        let is_only_a_skill =
            limits.iter().all(|found| found.fit == Fit::No || found.rule.name == "agent-configuration");
        covered_by.extend(
            skill
                .filter(|_| is_protected && is_only_a_skill)
                .map(|(above, name)| part(format!("{above}/skills/{name}/"))),
        );
        let offers_folder = !is_protected || spelled.ends_with("/SKILL.md");
        let offered =
            covered_by.iter().find(|part| offers_folder && part.text.ends_with('/')).or(covered_by.first())?.clone();
        Some(Need { covered_by, offered: vec![offered] })
    }

    fn call(&mut self) -> Option<Need> {
        let action = self.inputs.action;
        let name = action.tool().rsplit('.').next()?;
        let runs_code = |name: &str| {
            let name = name.to_ascii_lowercase();
            name.split(['_', '-']).any(|word| RUNS_CODE.split(' ').any(|known| known == word))
        };
        let is_set = |key: &str| !matches!(action.args.get(key), Some(Json::Bool(false) | Json::Null));
        let is_dangerous = |key: &str| (RUNS_CODE.split(' ').any(|known| known == key) || is_grave(key)) && is_set(key);
        let says_grave = |key: &str| {
            ["action", "method", "operation", "mode"].contains(&key) && action.text(key).is_some_and(is_grave)
        };
        if tools::is_built_in(action.tool())
            || runs_code(name)
            || is_grave(name)
            || is_about_credentials(name)
            || action.args.keys().any(|key| is_dangerous(key) || says_grave(key))
        {
            return None;
        }
        for text in
            action.args.texts().into_iter().filter(|text| text.contains(['/', '.']) && !text.contains(['\n', ' ']))
        {
            if !text.contains("://") || text.starts_with("file:") {
                self.harmless_to_read(&self.inputs.origin.resolve(text))?;
            }
        }
        (!glob::has_hole(action.tool())).then(|| Need::of("tool", action.tool().to_owned()))
    }
}
