//! `find`, whose arguments are a small language of tests and actions.

use super::Walker;
use super::state::{State, Stream};
use crate::effect::{Access, Behaviour};
use crate::glob::{self, DEEP, STAR, UNKNOWN};

/// Options and tests that leave practically every file in.
const BROAD: &str = "-depth -d -xdev -mount -noleaf -daystart -follow -ignore_readdir_race -nowarn -true -a -and -print \
                     -print0 -prune -quit ( )";
const BROAD_WITH_VALUE: &str = "-type -xtype -mindepth -maxdepth -regextype";
const NARROW: &str = "-empty -false -readable -writable -executable -nouser -nogroup";
const NARROW_WITH_VALUE: &str = "-mtime -mmin -atime -amin -ctime -cmin -size -perm -user -group -uid -gid -links -inum \
                                 -newer -anewer -cnewer -newermt -newerat -newerct -samefile -fstype -used -lname -ilname";
const ROOTS_MAX: usize = 32;

fn listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// What the tests say about the files found.
#[derive(Default)]
struct Selection {
    names: Vec<String>,
    narrowed: bool,
    /// Files with other names than `names` may be found too.
    open: bool,
}

impl Selection {
    fn paths(&self, roots: &[&str]) -> Vec<String> {
        let any = (self.names.is_empty() || self.open).then(|| if self.narrowed { STAR.into() } else { String::new() });
        if (self.names.len() + usize::from(any.is_some())) * roots.len() > ROOTS_MAX {
            return vec![UNKNOWN.into()];
        }
        let names = || self.names.iter().chain(&any);
        roots.iter().flat_map(|root| names().map(move |name| format!("{root}/{DEEP}/{name}"))).collect()
    }
}

impl Walker<'_> {
    pub(super) fn find(&mut self, arguments: &[String], state: &State) -> (Behaviour, Stream) {
        let mut words = arguments.iter().map(String::as_str).enumerate().peekable();
        while words.next_if(|(_, word)| listed("-H -L -P -E -x -s", word)).is_some() {}
        let is_root = |word: &str| !word.starts_with('-') && word != "(" && word != "!";
        let mut roots: Vec<&str> =
            std::iter::from_fn(|| words.next_if(|(_, word)| is_root(word))).map(|(_, w)| w).collect();
        let mut doubt = roots.iter().any(|root| root.starts_with([UNKNOWN, glob::SECRET])).then_some("…");
        if roots.is_empty() {
            roots.push(".");
        }
        roots.iter().for_each(|root| self.touch(Access::List, root, false, state));
        let mut selection = Selection::default();
        let (mut prints_paths, mut negated) = (true, false);
        while let Some((position, word)) = words.next().filter(|_| self.spend(0)) {
            match word {
                "!" | "-not" => {}
                "-o" | "-or" | "," => selection.open |= !words.peek().is_some_and(|(_, next)| next.ends_with("name")),
                "-name" | "-iname" | "-path" | "-ipath" | "-wholename" | "-regex" | "-iregex" => {
                    let pattern = words.next().map_or("", |(_, pattern)| pattern);
                    let pruned = words.peek().is_some_and(|(_, next)| *next == "-prune") && words.len() > 1;
                    selection.narrowed |= pattern != "*";
                    if !negated
                        && pattern != "*"
                        && !(pruned && arguments.get(position + 3).is_some_and(|next| next == "-o"))
                    {
                        let name = if word.ends_with("regex") { UNKNOWN.into() } else { glob::activate(pattern) };
                        selection.names.push(name.replace('\\', ""));
                    }
                }
                "-delete" => {
                    selection.paths(&roots).iter().for_each(|path| self.touch(Access::Remove, path, true, state));
                }
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let mut command: Vec<String> = Vec::new();
                    for (_, word) in words.by_ref() {
                        if word == ";" || (word == "+" && command.last().is_some_and(|last| last == "{}")) {
                            break;
                        }
                        // It could be the `;`, with further actions after it.
                        doubt = doubt.or(glob::is_unknown(word).then_some("…"));
                        command.push(word.to_owned());
                    }
                    let inside = if word.ends_with("dir") { state.enter(&UNKNOWN.to_string()) } else { state.clone() };
                    self.covered_by(position + 3);
                    self.for_each(&command, "{}", &selection.paths(&roots), &inside);
                    self.covered_by(0);
                    prints_paths = false;
                }
                "-fprint" | "-fprint0" | "-fls" | "-fprintf" => {
                    self.touch(Access::Write, words.next().map_or("", |(_, file)| file), false, state);
                    words.next_if(|_| word == "-fprintf");
                }
                "-ls" | "-printf" => {
                    words.next_if(|_| word == "-printf");
                    prints_paths = false;
                }
                _ if listed(BROAD, word) => {
                    selection.open |= negated || word.starts_with("-print") && selection.names.is_empty()
                }
                _ if listed(BROAD_WITH_VALUE, word) => drop(words.next()),
                _ if listed(NARROW, word) => selection.narrowed = true,
                _ if listed(NARROW_WITH_VALUE, word) => selection.narrowed = words.next().is_some(),
                _ => doubt = doubt.or(Some(word)),
            }
            negated = word == "!" || word == "-not";
        }
        match doubt {
            Some(word) => {
                (Behaviour::Unknown(format!("its argument {word} is not known to be harmless")), Stream::Unknown)
            }
            None if prints_paths => (Behaviour::Understood, Stream::Paths(selection.paths(&roots).into())),
            None => (Behaviour::Understood, Stream::Unknown),
        }
    }
}
