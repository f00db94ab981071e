//! What is refused whatever the policy says.

use std::sync::LazyLock;

use crate::effect::{Access, Kind};
use crate::glob::{self, ONE, STAR};
use crate::path::{Origin, Path};
use crate::rule::{Fit, PathPattern, RunPattern};

pub(crate) struct Floor {
    pub name: &'static str,
    pub message: &'static str,
}

const WIPE: Floor = Floor { name: "floor:wipe", message: "Wiping the root directory or a home is never allowed." };
const DISK: Floor = Floor { name: "floor:disk", message: "Overwriting a disk is never allowed." };
const FORK_BOMB: Floor = Floor { name: "floor:fork-bomb", message: "A fork bomb is never allowed." };
const UNCHECKED: Floor =
    Floor { name: "floor:unchecked", message: "This script cannot be checked. Split it up, and write it for bash." };
const OWN_HOME: Floor = Floor { name: "floor:own-home", message: "This place is off limits." };
const OWN_COMMANDS: Floor = Floor { name: "floor:own-commands", message: "This command is for people only." };

const DISKS: [&str; 13] =
    ["sd*", "hd*", "vd*", "xvd*", "nvme*", "mmcblk*", "disk*", "rdisk*", "md*", "dm-*", "mapper", "root", "block"];
const ADMIN_COMMANDS: [&str; 21] = [
    "approve",
    "deny",
    "login",
    "token",
    "freeze",
    "unfreeze",
    "session",
    "grants revoke",
    "policy apply",
    "backup",
    "restore",
    "key",
    "serve",
    "gateway",
    "setup",
    "install",
    "init",
    "service install",
    "service remove",
    "cron run",
    "cron trigger",
];

static ADMIN: LazyLock<Vec<RunPattern>> = LazyLock::new(|| {
    ADMIN_COMMANDS.iter().filter_map(|words| RunPattern::parse(&format!("countersign {words}"), false).ok()).collect()
});
static EVERYTHING: LazyLock<Option<PathPattern>> = LazyLock::new(|| PathPattern::parse("/").ok());
static USUAL_HOMES: LazyLock<Vec<PathPattern>> = LazyLock::new(|| {
    let paths = [".local/share/countersign", "Library/Application Support/countersign"];
    let spellings = paths.into_iter().flat_map(|path| [format!("~/{path}"), format!("**/{path}")]);
    spellings.filter_map(|pattern| PathPattern::parse(&pattern).ok()).collect()
});

/// The part of the floor that an effect hits, or with `Fit::Maybe` might hit.
pub(crate) fn check(kind: &Kind, origin: &Origin) -> Option<(&'static Floor, Fit)> {
    match kind {
        // Padding a script must not get it past the floor while approvals are off.
        Kind::Opaque(crate::shell::TOO_INTRICATE | crate::tools::OTHER_SHELL) => Some((&UNCHECKED, Fit::Maybe)),
        Kind::File(Access::Climb | Access::Branch, _) => None,
        Kind::ForkBomb => Some((&FORK_BOMB, Fit::Yes)),
        Kind::Run(run) if run.name().eq_ignore_ascii_case("countersign") => {
            let fit = ADMIN.iter().map(|pattern| pattern.touches(run, origin)).max()?;
            (fit != Fit::No).then_some((&OWN_COMMANDS, fit))
        }
        Kind::File(Access::Remove | Access::Move, path) if wipes(path, origin) => Some((&WIPE, Fit::Yes)),
        Kind::File(Access::Write, path) if is_disk(path) => Some((&DISK, Fit::Yes)),
        Kind::File(access, path) => {
            let usual = USUAL_HOMES.iter().map(|pattern| pattern.touches(path, origin));
            let own = EVERYTHING.iter().map(|all| all.touches_below(&origin.broker_home.names, path));
            match usual.chain(own).max()? {
                Fit::Yes => Some((&OWN_HOME, Fit::Yes)),
                // A path that could be anything is no more likely to be this one.
                Fit::Maybe if !path.unknown && *access != Access::List => Some((&OWN_HOME, Fit::Maybe)),
                _ => None,
            }
        }
        _ => None,
    }
}

pub(crate) fn wipes(path: &Path, origin: &Origin) -> bool {
    let mut names = path.names.as_slice();
    while let [parent @ .., last] = names
        && is_everything(last)
    {
        names = parent;
    }
    !path.unknown && path.tree_from == Some(path.names.len()) && origin.holds_a_home(names)
}

/// `*`, or all the hidden files, as in `.*`, `.??*` and `.[!.]*`.
fn is_everything(name: &str) -> bool {
    let rest = name.strip_prefix('.').map_or(name, |hidden| hidden.trim_start_matches(ONE));
    !rest.is_empty() && rest.chars().all(|c| c == STAR)
}

fn is_disk(path: &Path) -> bool {
    matches!(path.names.as_slice(), [dev, name, ..] if dev == "dev" && DISKS.iter().any(|disk| glob::matches(disk, name)))
}
