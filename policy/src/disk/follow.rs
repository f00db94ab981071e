//! Adds the effects that only the disk shows: where links lead, and which files a search or a wildcard would open.

use std::sync::LazyLock;

use super::{Disk, Question, Sought, wildcard};
use crate::effect::{Access, Details, Effect, Kind};
use crate::glob;
use crate::observation::{FileKind, Found};
use crate::path::{Origin, Path};
use crate::rule::PathPattern;

const GAVE_UP: &str = "reaches more of the disk than could be looked at";
/// How many links to folders a search is followed through.
const HOPS_MAX: u8 = 1;

/// Settings that hold a secret on some machines and not on others.
pub(crate) static MAY_HOLD_SECRETS: LazyLock<Vec<PathPattern>> = LazyLock::new(|| {
    let paths = "**/.git/config ~/.gitconfig ~/.config/git/config **/.mcp.json **/mcp.json **/mcp_config.json \
                  **/.claude/settings*.json **/.gemini/settings.json ~/.bashrc ~/.bash_profile ~/.profile ~/.zshrc \
                  ~/.zprofile ~/.zshenv ~/.config/fish/config.fish **/pip.conf **/.yarnrc* **/.cargo/config.toml \
                  **/.aider.conf.yml **/opencode.json* **/.codex/config.toml";
    paths.split_whitespace().filter_map(|path| PathPattern::parse(path).ok()).collect()
});
/// Credential files that many projects commit with only settings in them.
pub(crate) const OFTEN_PLAIN: [&str; 6] =
    [".npmrc", ".envrc", ".flaskenv", "database.yml", ".env.test", ".env.development"];
/// The keys and certificates in these are samples, or are other people's and public.
const NOT_OURS: [&str; 5] = ["testdata", "fixtures", "__fixtures__", "node_modules", "site-packages"];

pub(crate) fn may_hold_secret(file: &Path, origin: &Origin) -> bool {
    MAY_HOLD_SECRETS.iter().any(|pattern| pattern.covers(file, origin))
}

pub(crate) fn is_sample(folder: &str) -> bool {
    NOT_OURS.contains(&folder)
}

pub(crate) fn follow(effects: &mut Vec<Effect>, disk: &Disk, origin: &Origin, sought: &Sought) {
    let mut at = 0;
    while let Some(effect) = effects.get_mut(at).filter(|_| disk.is_visible()) {
        let mut follower = Follower { disk, origin, sought, found: Vec::new() };
        if !effect.details.is_guess {
            follower.effect(effect);
        }
        let (span, cause) = (effect.span.clone(), effect.cause);
        effects.extend(follower.found.into_iter().map(|(kind, details)| Effect {
            kind,
            span: span.clone(),
            cause,
            details,
        }));
        at += 1;
    }
}

struct Follower<'f> {
    disk: &'f Disk<'f>,
    origin: &'f Origin,
    sought: &'f Sought,
    found: Vec<(Kind, Details)>,
}

impl Follower<'_> {
    fn effect(&mut self, Effect { kind, details, .. }: &mut Effect) {
        match kind {
            Kind::Run(run) if run.name() == "git" => {
                for directory in
                    run.directories.iter().filter(|directory| !directory.names.iter().any(|name| name == ".git"))
                {
                    if self.disk.at(directory).is_some_and(|found| found.is_bare) {
                        self.opaque("runs git with the settings of a folder that is no checkout");
                    }
                }
            }
            Kind::File(Access::Climb, path) if self.disk.resolve(path).is_some() => {
                self.opaque("names a path with `..` after a symbolic link");
            }
            Kind::File(Access::Mention | Access::List | Access::Climb | Access::Branch, _) => {}
            Kind::File(access, path) => self.file(*access, path, details),
            _ => {}
        }
    }

    fn opaque(&mut self, what: &'static str) {
        self.found.push((Kind::Opaque(what), Details::default()));
    }

    fn file(&mut self, access: Access, path: &Path, details: &mut Details) {
        if details.is_git_settings && !details.is_resolved {
            let repository = self.disk.at(path).map(|found| &found.repository).filter(|folder| !folder.is_empty());
            let settings = repository.map(|folder| Kind::File(access, Path::default().join(folder).join("config")));
            return self.found.extend(
                settings.map(|kind| (kind, Details { is_resolved: true, is_git_settings: true, ..Details::default() })),
            );
        }
        let (folder, rest) = path.split_at_hole();
        if access == Access::Read && rest.is_empty() && may_hold_secret(&folder, self.origin) {
            details.holds_secret = self.has_secret(&folder) == Some(true);
        }
        let real = if details.is_resolved { None } else { self.disk.resolve(path) };
        if !details.is_resolved && self.disk.at(&folder).is_some_and(|found| found.gave_up) {
            self.opaque(GAVE_UP);
        }
        let is_wildcard = !rest.is_empty() && matches!(access, Access::Read | Access::Write);
        let is_search = access == Access::Read && path.tree_from.is_some() && details.search.is_some();
        if !details.is_searched
            && (is_wildcard || is_search)
            && self.disk.at(&folder).is_some_and(|found| found.kind == FileKind::Folder)
        {
            self.search(access, real.as_ref().unwrap_or(path), details);
        }
        let twin = Details { is_resolved: true, is_indirect: true, is_searched: true, ..details.clone() };
        self.found.extend(real.map(|real| (Kind::File(access, real), twin)));
    }

    fn has_secret(&self, path: &Path) -> Option<bool> {
        self.disk.ask(path, Question::Content).map(|found| found.has_secret || found.gave_up)
    }

    fn search(&mut self, access: Access, path: &Path, details: &mut Details) {
        let (folder, rest) = path.split_at_hole();
        let mut search = details.search.as_deref().filter(|_| rest.is_empty()).cloned().unwrap_or_default();
        // Up to here the names are a shell's wildcards, and from here on a whole tree is read.
        let wild = path.stem().len() - folder.names.len();
        let opens_tree = path.tree_from.is_some() && details.search.is_some();
        if let Some(last) = rest.last() {
            search.follows_links = true;
            search.depth = if opens_tree { 0 } else { wild.max(1) as u32 };
            search
                .only
                .extend((!opens_tree || wild < rest.len()).then(|| wildcard(last)).filter(|name| !name.contains('[')));
        }
        let mut sought = if access == Access::Read && (opens_tree || path.tree_from.is_none()) {
            self.sought.patterns.clone()
        } else {
            Vec::new()
        };
        let may_be_flag = wild == 1 && rest.first().is_some_and(|name| name.starts_with(glob::is_hole));
        sought.extend(may_be_flag.then(|| "-*".to_owned()));
        // The asker's walk leaves `.git` out. Only its settings can hold a secret by name.
        let enters_git = opens_tree
            && rest.is_empty()
            && !search.skips_hidden
            && search.only.is_empty()
            && !search.skip_folders.iter().any(|name| name == ".git");
        if enters_git && self.disk.at(&folder).is_some_and(|found| found.worktree == folder.text()) {
            let direct = Details { is_resolved: true, is_searched: true, ..Details::default() };
            let settings = folder.join(".git/config");
            self.found
                .extend((self.has_secret(&settings) == Some(true)).then_some((Kind::File(access, settings), direct)));
        }
        let Some(seen) = self.disk.ask(&folder, Question::Search(&search, &sought)) else { return };
        if seen.gave_up {
            return self.opaque(GAVE_UP);
        }
        details.is_listed = access == Access::Read && rest.is_empty() && self.sought.is_complete;
        let fits = |found: &&Found| {
            let fits = |(name, wanted): (&str, &String)| {
                !(name.starts_with('.') && wanted.starts_with(glob::is_hole))
                    && glob::may_match(&glob::escape(name), wanted)
            };
            found.path.split('/').zip(rest.iter().take(wild)).all(fits)
        };
        for found in seen.found.iter().filter(fits) {
            if may_be_flag && found.path.starts_with('-') {
                self.opaque("has a wildcard that matches a file which is named like a flag");
            }
            self.met(access, &folder.join(&found.path), found, path, details);
        }
    }

    /// `met` is a file or a link that the search of `searched` comes upon.
    fn met(&mut self, access: Access, met: &Path, found: &Found, searched: &Path, details: &Details) {
        let direct = Details { is_resolved: true, is_indirect: true, is_searched: true, ..Details::default() };
        let real = Some(Path::default().join(&found.real)).filter(|_| !found.real.is_empty());
        if let Some(real) = real.clone().filter(|_| found.is_folder) {
            // The rest of the wildcards, or the tree, goes on behind the link.
            let passed = met.names.len().min(searched.stem().len());
            let names = [&real.names, searched.names.get(passed..).unwrap_or_default()].concat();
            let tree_from = searched.tree_from.map(|depth| depth - passed + real.names.len());
            let (search, hops) = (details.search.clone(), details.hops + 1);
            let behind = Details { search, hops, is_indirect: true, ..Details::default() };
            return match hops > HOPS_MAX {
                true => self.opaque(GAVE_UP),
                false => self.found.push((Kind::File(access, Path { names, tree_from, ..real }), behind)),
            };
        }
        let is_sample = found.path.split('/').any(is_sample);
        let is_plain = || {
            met.names.last().is_some_and(|name| OFTEN_PLAIN.contains(&name.as_str()))
                && self.has_secret(met) == Some(false)
        };
        let is_false_positive = real.is_none() && (is_sample || is_plain());
        self.found.push((Kind::File(access, met.clone()), Details { is_false_positive, ..direct.clone() }));
        self.found.extend(real.map(|real| (Kind::File(access, real), direct)));
    }
}
