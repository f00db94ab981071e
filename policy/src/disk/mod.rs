//! The disk, as far as the asker has described it. A question without an answer is kept, for the asker to look into.

mod follow;
mod search;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

pub(crate) use follow::{MAY_HOLD_SECRETS, OFTEN_PLAIN, follow, is_sample, may_hold_secret};
pub(crate) use search::{Filter, Sought};

use crate::glob;
use crate::observation::{Look, Observation, Search, Sight};
use crate::path::Path;

const LOOKS_MAX: usize = 4096;
/// Each search carries the patterns that are sought.
const SEARCHES_MAX: usize = 64;

/// What to find out about a path, besides what it is and where it leads.
#[derive(Clone, Copy)]
pub(crate) enum Question<'q> {
    Plain,
    Git,
    /// Whether all that is in a folder is new.
    Whole,
    Content,
    /// What git would run there.
    Hooks,
    /// Whether a sandbox can be set up.
    Sandbox,
    Search(&'q Search, &'q [String]),
}

pub(crate) struct Disk<'a> {
    sight: &'a Sight,
    known: HashMap<(&'a str, &'a str), &'a Observation>,
    asked: RefCell<Asked>,
}

#[derive(Default)]
struct Asked {
    /// By path and id. `None` once it is answered.
    looks: BTreeMap<(String, String), Option<Look>>,
    searches: usize,
    is_over_limit: bool,
}

impl<'a> Disk<'a> {
    pub fn new(sight: &'a Sight) -> Disk<'a> {
        // A past search was for the patterns of the policy of its day, and must do for another.
        let id = |found: &'a Observation| match sight {
            Sight::Recorded(_) => found.id.split('/').next().unwrap_or_default(),
            _ => &found.id,
        };
        let known = sight.observations().iter().map(|found| ((found.path.as_str(), id(found)), found)).collect();
        Disk { sight, known, asked: RefCell::default() }
    }

    pub fn is_visible(&self) -> bool {
        *self.sight != Sight::Blind
    }

    pub fn at(&self, path: &Path) -> Option<&'a Observation> {
        self.ask(path, Question::Plain)
    }

    /// `None` if the asker cannot look there, or has yet to.
    pub fn ask(&self, path: &Path, question: Question) -> Option<&'a Observation> {
        // What these hold differs from one process to the next.
        let is_virtual = path.names.first().is_some_and(|top| ["proc", "dev", "sys"].contains(&top.as_str()));
        if !self.is_visible() || !path.is_certain() || !path.is_stated() || is_virtual {
            return None;
        }
        let sum = |value: &dyn std::fmt::Debug| crc32fast::hash(format!("{value:?}").as_bytes());
        let id = match (question, self.sight) {
            (Question::Plain, _) => String::new(),
            (Question::Git, _) => "git".to_owned(),
            (Question::Whole, _) => "whole".to_owned(),
            (Question::Hooks, _) => "hooks".to_owned(),
            (Question::Sandbox, _) => "sandbox".to_owned(),
            (Question::Content, _) => "content".to_owned(),
            (Question::Search(search, _), Sight::Recorded(_)) => format!("{:x}", sum(search)),
            (Question::Search(search, sought), _) => format!("{:x}/{:x}", sum(search), sum(&sought)),
        };
        let key = (path.text(), id);
        let found = self.known.get(&(key.0.as_str(), key.1.as_str())).copied();
        if matches!(self.sight, Sight::Live(_)) {
            self.asked.borrow_mut().note(key, question, found.is_some());
        }
        found
    }

    /// Where `path` leads, if that is known to be elsewhere. Any wildcards in it stay.
    pub fn resolve(&self, path: &Path) -> Option<Path> {
        let (folder, rest) = path.split_at_hole();
        let real = Path::default().join(Some(&self.at(&folder)?.real).filter(|real| !real.is_empty())?);
        let tree_from = path.tree_from.map(|depth| depth - folder.names.len() + real.names.len());
        (real != folder).then(|| Path { names: [&real.names, rest].concat(), tree_from, ..real })
    }

    /// The length of the paths that searches have found.
    pub fn found_bytes(&self) -> usize {
        self.known.values().flat_map(|seen| &seen.found).map(|found| found.path.len()).sum()
    }

    pub fn is_over_limit(&self) -> bool {
        self.asked.borrow().is_over_limit
    }

    /// What is still to be looked at.
    pub fn looks(&self) -> Vec<Look> {
        self.asked.borrow().looks.values().flatten().cloned().collect()
    }
}

impl Asked {
    fn note(&mut self, key: (String, String), question: Question, is_answered: bool) {
        if self.looks.contains_key(&key) {
            return;
        }
        let is_search = matches!(question, Question::Search(..));
        if self.looks.len() >= LOOKS_MAX || (is_search && self.searches >= SEARCHES_MAX) {
            self.is_over_limit = true;
            return;
        }
        self.searches += usize::from(is_search);
        let look = (!is_answered).then(|| {
            let look = Look { path: key.0.clone(), id: key.1.clone(), ..Look::default() };
            match question {
                Question::Plain => look,
                Question::Git => Look { git: true, ..look },
                Question::Whole => Look { whole: true, ..look },
                Question::Hooks => Look { hooks: true, ..look },
                Question::Sandbox => Look { sandbox: true, ..look },
                Question::Content => Look { content: true, ..look },
                Question::Search(search, sought) => {
                    Look { search: Some(search.clone()), sought: sought.to_vec(), ..look }
                }
            }
        });
        self.looks.insert(key, look);
    }
}

/// A name with holes, as a pattern that the asker can match.
fn wildcard(name: &str) -> String {
    name.replace(glob::ONE, "?").replace(glob::is_hole, "*")
}
