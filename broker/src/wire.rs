//! Between the contract's messages and policy's own types.

use std::time::Duration;

use countersign_policy::{self as policy, FileKind, GitState, Place, Sandbox, Shown, Sight};
use countersign_proto::v1;

/// What is kept of a search, and of all that was observed.
const FOUND_KEPT_MAX: usize = 32;
const OBSERVATIONS_KEPT_MAX: usize = 64;

/// Where an action would run. `sight` says whether its asker can still be asked to look.
pub fn place(action: &mut v1::Action, sight: fn(Vec<policy::Observation>) -> Sight) -> Place {
    use std::mem::take;
    let observations = take(&mut action.observations).into_iter().map(observation).collect();
    Place {
        site: take(&mut action.site),
        project: take(&mut action.project),
        other_projects: take(&mut action.other_projects),
        cwd: take(&mut action.cwd),
        home: take(&mut action.home),
        links: take(&mut action.links),
        sandbox: SANDBOXES
            .iter()
            .find(|(stated, _)| *stated == action.sandbox())
            .map(|(_, known)| *known)
            .unwrap_or_default(),
        sight: if action.observes { sight(observations) } else { Sight::Blind },
    }
}

const SANDBOXES: [(v1::Sandbox, Sandbox); 2] =
    [(v1::Sandbox::Available, Sandbox::Available), (v1::Sandbox::Declined, Sandbox::Declined)];

pub(crate) fn confinement(confinement: policy::Confinement) -> v1::Confinement {
    let policy::Confinement { workspaces, readable, temporary, hidden, rules, commands } = confinement;
    v1::Confinement { workspaces, readable, temporary, hidden, rules, commands }
}

pub fn context(context: v1::Context) -> policy::Context {
    match context {
        v1::Context::Cli => policy::Context::Cli,
        v1::Context::Chat => policy::Context::Chat,
        v1::Context::Cron => policy::Context::Cron,
        v1::Context::Headless | v1::Context::Unspecified => policy::Context::Headless,
    }
}

pub(crate) fn field(policy::Field { name, label, value, kind, input }: policy::Field) -> v1::Field {
    let kind = match kind {
        policy::FieldKind::Nothing => v1::FieldKind::Unspecified,
        policy::FieldKind::Text => v1::FieldKind::Text,
        policy::FieldKind::Number => v1::FieldKind::Number,
        policy::FieldKind::Boolean => v1::FieldKind::Boolean,
    };
    v1::Field { name, label, value, kind: kind.into(), input, was: None }
}

pub fn looks(looks: Vec<policy::Look>, conversation_age: Option<Duration>) -> Vec<v1::Look> {
    let look = |policy::Look { id, path, git, whole, content, hooks, sandbox, search, sought }| {
        let search = search.map(|search| {
            let policy::Search { only, skip_files, skip_folders, depth, skips_hidden, skips_ignored, follows_links } =
                search;
            v1::Search { sought, only, skip_files, skip_folders, depth, skips_hidden, skips_ignored, follows_links }
        });
        v1::Look {
            id,
            path,
            conversation_age: conversation_age.map(Into::into),
            git,
            whole,
            content,
            hooks,
            sandbox,
            search,
        }
    };
    looks.into_iter().map(look).collect()
}

const KINDS: [(v1::FileKind, FileKind); 3] = [
    (v1::FileKind::Missing, FileKind::Missing),
    (v1::FileKind::File, FileKind::File),
    (v1::FileKind::Folder, FileKind::Folder),
];
const STATES: [(v1::GitState, GitState); 4] = [
    (v1::GitState::Saved, GitState::Saved),
    (v1::GitState::Changed, GitState::Changed),
    (v1::GitState::Untracked, GitState::Untracked),
    (v1::GitState::Ignored, GitState::Ignored),
];

fn observation(found: v1::Observation) -> policy::Observation {
    let kind = KINDS.iter().find(|(stated, _)| *stated == found.kind()).map(|(_, kind)| *kind).unwrap_or_default();
    let git = STATES.iter().find(|(stated, _)| *stated == found.git()).map(|(_, git)| *git).unwrap_or_default();
    let v1::Observation {
        id,
        path,
        gave_up,
        real,
        is_new,
        worktree,
        repository,
        is_bare,
        has_secret,
        found,
        hooks,
        holds_repository,
        ..
    } = found;
    let found =
        found.into_iter().map(|v1::Found { path, real, is_folder }| policy::Found { path, real, is_folder }).collect();
    policy::Observation {
        id,
        path,
        gave_up,
        real,
        kind,
        is_new,
        worktree,
        repository,
        is_bare,
        git,
        has_secret,
        found,
        hooks,
        holds_repository,
    }
}

/// The action as history keeps it. `None` if it is too large.
pub(crate) fn kept(action: &policy::Action) -> Option<v1::Action> {
    Some(with_args(action, action.kept_args()?))
}

/// With its secrets masked, and no argument cut.
pub(crate) fn masked(action: &policy::Action) -> v1::Action {
    with_args(action, action.masked_args())
}

/// The other way, for judging it again.
pub fn recorded(mut action: v1::Action, read_only_hint: bool) -> Result<policy::Action, policy::ActionError> {
    let place = place(&mut action, Sight::Recorded);
    let limits = policy::Limits { json_depth: 120, ..Default::default() };
    Ok(policy::Action::new(&action.tool, &action.args, place, &limits)?.with_read_only_hint(read_only_hint))
}

fn with_args(action: &policy::Action, args: String) -> v1::Action {
    let place = action.place();
    let observed = |found: &policy::Observation| v1::Observation {
        id: found.id.clone(),
        path: found.path.clone(),
        gave_up: found.gave_up,
        real: found.real.clone(),
        kind: KINDS.iter().find(|(_, kind)| *kind == found.kind).map_or(0, |(stated, _)| *stated as i32),
        is_new: found.is_new,
        worktree: found.worktree.clone(),
        repository: found.repository.clone(),
        is_bare: found.is_bare,
        git: STATES.iter().find(|(_, git)| *git == found.git).map_or(0, |(stated, _)| *stated as i32),
        has_secret: found.has_secret,
        hooks: found.hooks.clone(),
        holds_repository: found.holds_repository,
        found: found
            .found
            .iter()
            .map(|one| v1::Found { path: one.path.clone(), real: one.real.clone(), is_folder: one.is_folder })
            .collect(),
    };
    // A search that is left out is judged as written.
    let observations = action.kept_observations(&args).into_iter().filter(|seen| seen.found.len() <= FOUND_KEPT_MAX);
    let links =
        place.links.iter().take(OBSERVATIONS_KEPT_MAX).map(|(from, to)| (Shown::masked(from), Shown::masked(to)));
    v1::Action {
        tool: action.tool().to_owned(),
        site: place.site.clone(),
        cwd: place.cwd.clone(),
        home: place.home.clone(),
        links: links.collect(),
        project: if place.project == place.cwd { String::new() } else { place.project.clone() },
        other_projects: place.other_projects.clone(),
        environment: None,
        sandbox: SANDBOXES.iter().find(|(_, known)| *known == place.sandbox).map_or(0, |(stated, _)| *stated as i32),
        observes: place.sight != Sight::Blind,
        observations: observations.take(OBSERVATIONS_KEPT_MAX).map(observed).collect(),
        args,
    }
}
