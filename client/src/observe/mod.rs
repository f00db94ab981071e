//! Answers policy's questions about this disk. The broker may be on another host, so only the asker can look.

mod git;
mod links;
mod search;

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use countersign_proto::time::duration;
use countersign_proto::v1::{FileKind, GitState, Look, Observation};
use regex::bytes::Regex;

use self::git::Holder;
pub(crate) use self::links::resolve;

/// For one round of looks.
const TIME_MAX: Duration = Duration::from_secs(3);
const ENTRIES_MAX: usize = 1_000_000;
const CONTENT_BYTES_MAX: u64 = 1 << 20;
/// The kernel dates a file by a clock that can be this far behind.
const TICK: Duration = Duration::from_millis(5);
/// The broker asks again when an answer raises a new question, as a link does.
pub const ROUNDS_MAX: usize = 8;

#[expect(clippy::expect_used, reason = "the pattern is a constant, and the tests of settings files compile it")]
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let named = r#"(passw|secret|token|_auth|api_?key|access_?key|extraheader|authorization)\w*["']?[ \t]*[=:][ \t]*["']?[^\s"'$<]{6}"#;
    Regex::new(&format!(r"(?i-u){named}|://[^/\s@$]*:[^/\s@$]+@|https?://[^/\s@$]{{20,}}@"))
        .expect("the pattern is valid")
});

/// Whether settings hold a password or a token that is written out.
pub fn has_secret(text: &[u8]) -> bool {
    SECRET.is_match(text)
}

/// One observation for each look. It blocks, for about three seconds at most unless the file system hangs.
pub fn observe(looks: &[Look], sandbox_works: fn() -> bool) -> Vec<Observation> {
    let (mut limit, now) = (Limit { entries: 0, until: Instant::now() + TIME_MAX }, SystemTime::now());
    let answer = |look: &Look| {
        let began = look.conversation_age.and_then(duration).and_then(|age| now.checked_sub(age.checked_add(TICK)?));
        let mut found = Observation { id: look.id.clone(), path: look.path.clone(), ..Observation::default() };
        found.gave_up = fill(&mut found, look, began, &mut limit).is_none() || (look.sandbox && !sandbox_works());
        found
    };
    looks.iter().map(answer).collect()
}

/// As `observe`, without holding up the runtime. It gives up on a file system that hangs.
pub(crate) async fn in_time(looks: Vec<Look>, sandbox_works: fn() -> bool) -> Vec<Observation> {
    let gave_up = |look: &Look| Observation {
        id: look.id.clone(),
        path: look.path.clone(),
        gave_up: true,
        ..Observation::default()
    };
    let gave_up = looks.iter().map(gave_up).collect();
    let looking = tokio::time::timeout(
        TIME_MAX + Duration::from_secs(1),
        tokio::task::spawn_blocking(move || observe(&looks, sandbox_works)),
    );
    looking.await.ok().and_then(Result::ok).unwrap_or(gave_up)
}

/// Questions that the broker asked, each with the time when it did.
#[derive(Default)]
pub(crate) struct PastLooks(Vec<(Instant, Look)>);

impl PastLooks {
    pub fn add(&mut self, looks: &[Look]) {
        self.0.extend(looks.iter().map(|look| (Instant::now(), look.clone())));
    }

    /// The same questions, in a conversation that has since grown older.
    pub fn renewed(self) -> Vec<Look> {
        let aged = |(asked, look): (Instant, Look)| {
            let age = look.conversation_age.and_then(duration).map(|age| age.saturating_add(asked.elapsed()));
            Look { conversation_age: age.map(Into::into), ..look }
        };
        self.0.into_iter().map(aged).collect()
    }
}

struct Limit {
    entries: usize,
    until: Instant,
}

impl Limit {
    fn count(&mut self) -> Option<()> {
        self.entries += 1;
        (self.entries <= ENTRIES_MAX && Instant::now() < self.until).then_some(())
    }
}

/// `None` if it gave up.
fn fill(found: &mut Observation, look: &Look, began: Option<SystemTime>, limit: &mut Limit) -> Option<()> {
    let (path, text) = (Path::new(&look.path), |path: &Path| Some(path.to_str()?.to_owned()));
    let real = &resolve(Some(path).filter(|path| path.is_absolute())?);
    if real != path {
        found.real = text(real)?;
    }
    let is_new = |file: Metadata| {
        [file.created(), file.modified()].into_iter().all(|time| began.is_some() && time.ok() >= began)
    };
    let metadata = real.metadata();
    found.set_kind(match &metadata {
        Ok(file) if file.is_file() => FileKind::File,
        Ok(file) if file.is_dir() => FileKind::Folder,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => FileKind::Missing,
        _ => FileKind::Unspecified,
    });
    let size = metadata.as_ref().map_or(0, Metadata::len);
    found.is_new = metadata.is_ok_and(is_new);
    match git::holder(real) {
        Holder::Checkout { worktree, repository } => {
            (found.worktree, found.repository) = (text(&worktree)?, text(&repository)?)
        }
        Holder::Bare => found.is_bare = true,
        Holder::None => {}
    }

    if look.git && found.kind() == FileKind::File {
        limit.count()?;
        found.set_git(if found.worktree.is_empty() {
            GitState::Untracked
        } else {
            git::state(Path::new(&found.worktree), real)?
        });
    }
    if look.hooks && !found.worktree.is_empty() {
        let (worktree, repository) = (Path::new(&found.worktree), Path::new(&found.repository));
        (found.hooks, found.holds_repository) =
            (git::hooks(worktree, repository)?, git::holds_repository(worktree, repository)?);
    }
    if look.content && found.kind() == FileKind::File {
        found.has_secret = has_secret(&fs::read(Some(real).filter(|_| size <= CONTENT_BYTES_MAX)?).ok()?);
    }
    if look.whole && found.is_new {
        for entry in ignore::WalkBuilder::new(real).standard_filters(false).build() {
            limit.count()?;
            if !is_new(entry.ok()?.metadata().ok()?) {
                found.is_new = false;
                break;
            }
        }
    }
    if let Some(search) = look.search.as_ref().filter(|_| found.kind() == FileKind::Folder) {
        found.found = search::found(real, search, limit)?;
    }
    Some(())
}
