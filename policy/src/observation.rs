//! What policy asks about the disk, and what the asker finds there. `proto/` documents each field.

/// A question about one path.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Look {
    /// Tells the questions about one path apart. The observation repeats it.
    pub id: String,
    pub path: String,
    pub git: bool,
    pub whole: bool,
    pub content: bool,
    pub hooks: bool,
    pub sandbox: bool,
    pub search: Option<Search>,
    /// What to report from a search.
    pub sought: Vec<String>,
}

/// Which files a program would open below a folder. The default is all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Search {
    pub only: Vec<String>,
    pub skip_files: Vec<String>,
    pub skip_folders: Vec<String>,
    /// Zero is any depth.
    pub depth: u32,
    pub skips_hidden: bool,
    pub skips_ignored: bool,
    pub follows_links: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Observation {
    pub id: String,
    pub path: String,
    pub gave_up: bool,
    /// Empty if no link is on the way.
    pub real: String,
    pub kind: FileKind,
    pub is_new: bool,
    pub worktree: String,
    pub repository: String,
    pub is_bare: bool,
    pub git: GitState,
    pub has_secret: bool,
    pub found: Vec<Found>,
    pub hooks: Vec<String>,
    pub holds_repository: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum FileKind {
    Missing,
    File,
    Folder,
    #[default]
    Other,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum GitState {
    #[default]
    Unknown,
    Saved,
    Changed,
    Untracked,
    Ignored,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Found {
    /// From the folder that was searched.
    pub path: String,
    /// Where it leads, if it is a link.
    pub real: String,
    pub is_folder: bool,
}

/// What is known of the disk on which an action would run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Sight {
    /// The asker cannot look, so paths are judged as written.
    #[default]
    Blind,
    /// The asker has found this so far, and will look for whatever else is needed.
    Live(Vec<Observation>),
    /// This was found at the time, and nobody can look any more.
    Recorded(Vec<Observation>),
}

impl Sight {
    pub fn observations(&self) -> &[Observation] {
        match self {
            Sight::Blind => &[],
            Sight::Live(found) | Sight::Recorded(found) => found,
        }
    }
}
