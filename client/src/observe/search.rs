//! Walks a folder as a search would, and lists what policy wants to hear of.

use std::collections::HashMap;
use std::path::Path;

use countersign_proto::v1::{Found, Search};
use ignore::overrides::OverrideBuilder;
use ignore::{DirEntry, Walk, WalkBuilder};
use wildmatch::WildMatch;

use super::Limit;
use super::links::resolve;

const FOUND_MAX: usize = 1000;

/// `None` if it gave up.
pub fn found(folder: &Path, search: &Search, limit: &mut Limit) -> Option<Vec<Found>> {
    let (sought, only) = (Sought::new(&search.sought), patterns(&search.only, str::to_lowercase));
    let (mut found, mut in_sought_folder) = (Vec::new(), None);
    // What cannot be read here cannot be read by the search either.
    for entry in walk(folder, search)?.flatten().filter(|entry| entry.depth() > 0) {
        limit.count()?;
        in_sought_folder.take_if(|depth| entry.depth() <= *depth);
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_sought = in_sought_folder.is_some() || sought.has(&name, entry.path());
        if is_folder(&entry) {
            in_sought_folder = in_sought_folder.or(is_sought.then_some(entry.depth()));
            continue;
        }
        let is_link = entry.path_is_symlink();
        let leads_to_folder = is_link && search.follows_links && entry.path().is_dir();
        let is_opened = if is_link { search.follows_links } else { is_sought };
        if leads_to_folder || (is_opened && (only.is_empty() || only.iter().any(|only| only.matches(&name)))) {
            let path = entry.path().strip_prefix(folder).ok()?.to_string_lossy().into_owned();
            let real = if is_link { resolve(entry.path()).to_str()?.to_owned() } else { String::new() };
            found.push(Found { path, real, is_folder: leads_to_folder });
            (found.len() <= FOUND_MAX).then_some(())?;
        }
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    Some(found)
}

fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}

fn patterns(texts: &[String], spell: fn(&str) -> String) -> Vec<WildMatch> {
    texts.iter().map(|text| WildMatch::new(&spell(text))).collect()
}

fn walk(folder: &Path, search: &Search) -> Option<Walk> {
    // Overrides would hide the links to folders, so a search with both is taken to skip nothing.
    let may_skip = search.only.is_empty() || !search.follows_links;
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(search.skips_ignored && may_skip).hidden(search.skips_hidden && may_skip);
    if search.skips_ignored && may_skip {
        walk.add_custom_ignore_filename(".rgignore");
    }
    if may_skip && (search.skips_hidden || search.skips_ignored) {
        let mut overrides = OverrideBuilder::new(folder);
        overrides.case_insensitive(true).ok()?;
        for name in &search.only {
            overrides.add(&format!("**/{name}")).ok()?;
        }
        walk.overrides(overrides.build().ok()?);
    }
    let [files, folders] = [&search.skip_files, &search.skip_folders].map(|names| patterns(names, str::to_owned));
    walk.filter_entry(move |entry| {
        let name = entry.file_name().to_string_lossy();
        let skipped = if is_folder(entry) { &folders } else { &files };
        name != ".git" && !skipped.iter().any(|skipped| skipped.matches(&name))
    });
    Some(walk.max_depth(Some(search.depth as usize).filter(|depth| *depth > 0)).build())
}

/// Every entry is tried, so the patterns are filed by their last name, or by a piece of it that has no wildcard.
#[derive(Default)]
struct Sought {
    by_name: HashMap<String, Vec<Vec<WildMatch>>>,
    by_piece: Vec<(String, Vec<WildMatch>)>,
}

impl Sought {
    fn new(patterns: &[String]) -> Self {
        let mut sought = Self::default();
        for pattern in patterns.iter().map(|pattern| pattern.to_lowercase()) {
            let (last, names) =
                (pattern.rsplit('/').next().unwrap_or_default(), pattern.rsplit('/').map(WildMatch::new).collect());
            match last.split(['*', '?']).max_by_key(|piece| piece.len()).unwrap_or_default() {
                whole if whole == last => sought.by_name.entry(whole.into()).or_default().push(names),
                piece => sought.by_piece.push((piece.into(), names)),
            }
        }
        sought
    }

    fn has(&self, name: &str, path: &Path) -> bool {
        let by_piece = self.by_piece.iter().filter(|(piece, _)| name.contains(piece.as_str())).map(|(_, names)| names);
        self.by_name.get(name).into_iter().flatten().chain(by_piece).any(|patterns| {
            let mut names = path.iter().rev().map(|name| name.to_string_lossy().to_lowercase());
            patterns.iter().all(|pattern| names.next().is_some_and(|name| pattern.matches(&name)))
        })
    }
}
