//! What must not run outside a sandbox unasked, because a confined command may have planted it.

use super::lists::{LISTS, operands};
use crate::disk::Question;
use crate::effect::{Behaviour, Kind, Run};
use crate::evaluate::Evaluator;
use crate::judge::{Finding, Inputs};
use crate::path::Path;
use crate::reason::{Reason, Source};
use crate::similar::is_interpreter;
use crate::{Verdict, preset, workspace};

/// Any command that changes a repository may run these.
const GENERAL_HOOKS: &str = "reference-transaction post-index-change pre-auto-gc";
/// The further hooks of some commands. Any other may run them all.
const OWN_HOOKS: [(&str, &str); 3] = [
    ("add branch tag fetch stash reset restore rm mv init", ""),
    ("checkout switch worktree", "post-checkout"),
    ("commit", "pre-commit prepare-commit-msg commit-msg post-commit post-rewrite"),
];

pub(super) fn hold_project_code(inputs: &Inputs, evaluator: &mut Evaluator, findings: &mut [Finding]) {
    // A rule that allows `make` was not written for a Makefile that ran confined. Only a grant lets that out.
    let is_allowance = evaluator.interner.lists_where(|reason| matches!(reason.source, Source::Preset | Source::Rule));
    for finding in
        findings.iter_mut().filter(|one| one.verdict == Verdict::Allow && is_allowance.get(one.reasons) == Some(&true))
    {
        let Kind::Run(run) = &finding.effect.kind else { continue };
        let develops = matches!(run.behaviour, Behaviour::Develops(_));
        let is_writable =
            |file: &Path| inputs.workspace.root_of(file).is_some() || workspace::temporary_entry(file).is_some();
        let is_own_program = run.location.as_ref().is_some_and(is_writable);
        let why = match run.name() {
            "git" => run.directories.iter().find_map(|directory| git(inputs, run, directory)),
            "gh" if develops => run.directories.iter().find_map(|directory| git(inputs, run, directory)),
            name => (develops
                || LISTS.is_steered(run)
                || is_own_program
                || is_interpreter(name) && run.behaviour != Behaviour::Understood)
                .then_some("it would run the project's code outside the sandbox"),
        };
        if let Some(why) = why {
            let reason = Reason::built_in(Source::Nothing, preset::UNMATCHED, Some(why));
            (finding.verdict, finding.reasons) = (Verdict::Ask, evaluator.interner.single(Verdict::Ask, reason));
        }
    }
}

/// Why git might run planted code in `place`.
fn git(inputs: &Inputs, run: &Run, directory: &Path) -> Option<&'static str> {
    const FOREIGN: &str = "it would follow the settings of a repository that a confined command could have made";
    let root = inputs.workspace.root_of(directory);
    if root.is_none() && !directory.unknown && workspace::temporary_entry(directory).is_none() {
        return None;
    }
    let Some(found) = inputs.disk.ask(directory, Question::Hooks).filter(|found| !found.gave_up) else {
        return Some("its repository could not be looked at, and its hooks would run outside the sandbox");
    };
    let repository = Path::default().join(&found.repository);
    let is_planted = match &root {
        Some(root) => repository.is_within(root) && !repository.is_within(&root.join(".git")),
        None => !found.repository.is_empty(),
    };
    if is_planted || found.holds_repository {
        return Some(FOREIGN);
    }
    let command = operands(run).next().unwrap_or_default();
    let own = OWN_HOOKS.iter().find(|(commands, _)| commands.split(' ').any(|known| known == command));
    let may_run = |hook: &String| {
        let is_in = |hooks: &str| hooks.split(' ').any(|known| known == hook);
        // A name with a dot is that of a setting.
        hook.contains('.')
            || (run.behaviour != Behaviour::Understood
                && (is_in(GENERAL_HOOKS) || own.is_none_or(|(_, hooks)| is_in(hooks))))
    };
    found
        .hooks
        .iter()
        .any(may_run)
        .then_some("the repository's hooks would run outside the sandbox, and may run the project's code")
}
