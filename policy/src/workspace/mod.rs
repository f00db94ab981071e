//! Where the `coding` preset lets an agent work, and what it may do there.

mod folders;

pub(crate) use folders::{is_agents_temporary, is_build_output, is_project, temporary_entry, without_settings_above};

use crate::disk::{Disk, Question};
use crate::effect::{Access, Behaviour, Details, Effect, Kind, Replacer, Run};
use crate::glob;
use crate::observation::{FileKind, GitState};
use crate::path::{Origin, Path};

/// Why the preset does not allow an effect, if it comes close.
type Refusal = Option<&'static str>;

const LOSES_WORK: Refusal = Some("git could not give back what it holds");

pub(crate) struct Workspace<'a> {
    /// Their names are patterns.
    stated: Vec<Path>,
    origin: &'a Origin,
    disk: &'a Disk<'a>,
    /// The temporary entries that the action writes, and whether it moves anything. Observations predate both.
    written: Vec<Path>,
    moves: bool,
}

impl<'a> Workspace<'a> {
    /// `stated` is the setting `workspaces`.
    pub fn new(stated: Option<&[String]>, effects: &[Effect], origin: &'a Origin, disk: &'a Disk) -> Workspace<'a> {
        let literal =
            |path: &Path| Path { names: path.names.iter().map(|name| glob::escape(name)).collect(), ..path.clone() };
        let stated = match stated {
            Some(roots) => roots.iter().map(|root| origin.resolve(root)).collect(),
            None => vec![literal(&origin.project)],
        };
        let files = || {
            effects.iter().filter_map(|effect| match &effect.kind {
                Kind::File(access, path) => Some((*access, path)),
                _ => None,
            })
        };
        let written = files().filter(|(access, _)| *access == Access::Write).take(64);
        let written = written.filter_map(|(_, path)| folders::temporary_entry(path)).collect();
        Workspace { stated, origin, disk, written, moves: files().any(|(access, _)| access == Access::Move) }
    }

    fn stated_root(&self, path: &Path) -> Option<Path> {
        self.stated.iter().find_map(|pattern| {
            let names = path.stem().get(..pattern.names.len()).filter(|_| !path.unknown && pattern.is_certain())?;
            let root = Path { names: names.to_vec(), ..Path::default() };
            let fits = pattern.names.iter().zip(names).all(|(pattern, name)| glob::matches(pattern, name));
            (fits && is_project(&root, self.origin)).then_some(root)
        })
    }

    /// The workspace that holds `path`. A worktree that was added to a workspace's repository is one too.
    pub fn root_of(&self, path: &Path) -> Option<Path> {
        self.stated_root(path).or_else(|| {
            let (found, own) = (self.disk.at(&path.split_at_hole().0), self.disk.at(&self.origin.project));
            let (found, root) = (found?, Path::default());
            let (worktree, main) = (root.join(&found.worktree), root.join(&found.repository).parent()?);
            let is_ours = self.stated_root(&main).is_some()
                || own.is_some_and(|own| {
                    own.repository == found.repository && self.stated_root(&root.join(&own.worktree)).is_some()
                });
            (is_ours && worktree != main && path.is_within(&worktree) && is_project(&worktree, self.origin))
                .then_some(worktree)
        })
    }

    /// Whether this reaches beyond the folders that the agent was set to work in.
    pub fn is_elsewhere(&self, access: Access, path: &Path) -> bool {
        let mut open = self.origin.other_projects.iter().chain([&self.origin.project]);
        !matches!(access, Access::Mention | Access::Climb)
            && path.names.first().is_none_or(|top| top != "dev")
            && !open.any(|folder| path.is_within(folder))
            && self.stated_root(path).is_none()
    }

    /// Whether `path` lies in the workspace and is a build's output.
    pub fn is_disposable(&self, path: &Path) -> bool {
        self.root_of(path)
            .is_some_and(|root| folders::is_build_output(path.names.get(root.names.len()..).unwrap_or_default()))
    }

    /// Whether `path` is the agent's own in the temporary folder: a file right there, or in a folder that it has made.
    pub fn is_scratch(&self, path: &Path, details: &Details) -> bool {
        let Some(entry) = folders::temporary_entry(path).filter(|_| !details.is_indirect) else { return false };
        let origin = self.origin;
        if [&origin.project, &origin.home, &origin.broker_home].iter().any(|kept| kept.is_within(&entry)) {
            return false;
        }
        let is_entry = *path == entry;
        match self.disk.at(&entry) {
            Some(found) if self.disk.resolve(&entry).is_some() || found.gave_up => false,
            _ if folders::is_agents_temporary(&entry) => path.stem().len() > entry.names.len(),
            Some(found) => match found.kind {
                FileKind::Missing | FileKind::File => true,
                // `mkdir -p` and `cp` name a folder too, and the files that they put in it are effects of their own.
                FileKind::Folder => found.is_new || is_entry,
                FileKind::Other => false,
            },
            None => is_entry,
        }
    }

    /// Whether this is a scratch folder that the agent made under the temporary directory.
    pub fn is_own_folder(&self, folder: &Path) -> bool {
        let is_own =
            |entry: Path| self.written.contains(&entry) || self.disk.at(&entry).is_some_and(|found| found.is_new);
        self.is_scratch(&folder.clone().tree(), &Details::default())
            && folders::temporary_entry(folder).is_some_and(is_own)
    }

    /// Whether it makes a repository in the temporary folder, or gives one there an author.
    fn sets_up_trial(&self, run: &Run) -> bool {
        let is_temporary = |folder: &Path| folders::temporary_entry(&folder.join("new")).is_some();
        match Vec::from_iter(run.words.iter().map(String::as_str)).as_slice() {
            ["git", "config", "user.name" | "user.email", _] => {
                run.directories.iter().all(|folder| self.is_own_folder(folder))
            }
            // The folder that it names is an effect of its own.
            ["git", "init", .., name] if !name.starts_with('-') && run.words.len() == 3 => {
                run.directories.iter().all(is_temporary)
            }
            _ => false,
        }
    }

    /// With `moves_work`, the effect's program moves something that no build would make again.
    pub fn allows(&self, kind: &Kind, details: &Details, moves_work: bool) -> Result<(), Refusal> {
        let outside = || {
            let is_none =
                self.stated_root(&self.origin.project).is_none() && self.stated == [self.origin.project.clone()];
            Err(Some(if is_none { "the project's directory is no workspace" } else { "it is outside the workspace" }))
        };
        let (access, path) = match kind {
            Kind::File(access, path) => (*access, path),
            Kind::Run(run) if self.sets_up_trial(run) => return Ok(()),
            Kind::Run(run) => {
                let Behaviour::Develops(paths) = &run.behaviour else { return Err(None) };
                let is_inside = |path: &Path| {
                    self.root_of(path).is_some() || self.is_own_folder(path) || path.names == ["dev", "null"]
                };
                let really = |path: &Path| {
                    *path == self.origin.cwd || self.disk.resolve(path).is_none_or(|real| is_inside(&real))
                };
                return if paths.iter().all(|path| is_inside(path) && really(path)) { Ok(()) } else { outside() };
            }
            _ => return Err(None),
        };
        let is_inside = self.root_of(path).is_some();
        if !is_inside && access != Access::Branch && !self.is_scratch(path, details) {
            return outside();
        }
        // A wildcard in the name of a directory could stand for `target`.
        let may_be_disposable =
            || self.is_disposable(path) || path.names.iter().rev().skip(1).any(|name| glob::has_hole(name));
        match access {
            Access::Branch if self.disk.at(path).is_some_and(|found| found.kind == FileKind::Missing) => Ok(()),
            Access::Branch => Err(Some("if that is a file or a folder, this discards the changes to it")),
            Access::Write if moves_work && !is_inside => Err(Some("it puts work where it may be removed unasked")),
            Access::Write if moves_work && may_be_disposable() => {
                Err(Some("it puts work among build output, which may be removed unasked"))
            }
            _ if !is_inside || self.is_disposable(path) => Ok(()),
            Access::Remove => self.allows_removing(path),
            Access::Write => details.replaces.map_or(Ok(()), |by| self.allows_replacing(path, by)),
            _ => Ok(()),
        }
    }

    fn allows_removing(&self, path: &Path) -> Result<(), Refusal> {
        let (named, may_discard) = (Path { tree_from: None, ..path.clone() }, Err(Some("it may discard work")));
        if path.has_holes() || path.stem().len() < path.names.len() {
            return may_discard;
        }
        let Some(found) = self.disk.at(&named) else { return if path.is_certain() { Ok(()) } else { may_discard } };
        match found.kind {
            // What is moved there first is not there yet.
            FileKind::Missing if self.moves || !path.is_certain() => may_discard,
            FileKind::Missing | FileKind::Other => Ok(()),
            FileKind::Folder if path.is_certain() => Ok(()),
            FileKind::Folder => match self.disk.ask(&named, Question::Whole) {
                Some(whole) if whole.is_new && !whole.gave_up && !self.moves => Ok(()),
                _ => may_discard,
            },
            FileKind::File if self.moves => may_discard,
            FileKind::File if folders::is_throwaway(path) => Ok(()),
            FileKind::File => match self.disk.ask(&named, Question::Git).map(|found| found.git) {
                Some(GitState::Saved) => Ok(()),
                Some(GitState::Untracked | GitState::Ignored) if found.is_new => Ok(()),
                _ => Err(LOSES_WORK),
            },
        }
    }

    /// Rewriting a source file is editing. A file that git does not know, from before the conversation, is someone's data.
    fn allows_replacing(&self, path: &Path, by: Replacer) -> Result<(), Refusal> {
        // What is moved may be a folder, so its new name stands for a tree.
        let path = &Path { tree_from: None, ..path.clone() };
        let is_old = |found: &&crate::observation::Observation| {
            found.kind == FileKind::File && !found.is_new && !found.repository.is_empty()
        };
        if self.disk.at(path).filter(is_old).is_none() || folders::is_throwaway(path) {
            return Ok(());
        }
        match self.disk.ask(path, Question::Git).map(|found| found.git) {
            Some(GitState::Saved | GitState::Changed) => Ok(()),
            Some(GitState::Untracked) if by == Replacer::Editor => Ok(()),
            _ => Err(LOSES_WORK),
        }
    }

    /// Whether a write would leave nothing of a file that git could not give back.
    pub fn loses(&self, path: &Path, details: &Details) -> bool {
        details.replaces.is_some_and(|by| self.root_of(path).is_some() && self.allows_replacing(path, by).is_err())
    }
}
