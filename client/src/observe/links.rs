//! Where a path really leads.

use std::path::{Component, Path, PathBuf};

const HOPS_MAX: u32 = 40;

/// Unlike `canonicalize`, it works for a file that is yet to be written, and for a link to one.
pub fn resolve(absolute: &Path) -> PathBuf {
    follow(PathBuf::new(), absolute, &mut 0)
}

fn follow(mut reached: PathBuf, rest: &Path, hops: &mut u32) -> PathBuf {
    for component in rest.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(reached.pop()),
            _ => {
                reached.push(component);
                // The links in there would lead elsewhere for the process that acts.
                let may_follow = *hops < HOPS_MAX && !reached.starts_with("/proc");
                if let Some(target) = reached.read_link().ok().filter(|_| may_follow) {
                    *hops += 1;
                    reached.pop();
                    reached = follow(reached, &target, hops);
                }
            }
        }
    }
    reached
}
