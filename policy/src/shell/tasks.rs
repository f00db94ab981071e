//! Which of a project's tasks are everyday work, going by their names. Every task runner is held to this.

const ROUTINE: &str = "bench build check ci clippy compile coverage e2e fmt format lint spec test tests tsc typecheck \
                       types unit validate verify vet";
/// As in `css:build` and `type-check`.
const ROUTINE_LAST: &str = "build check fmt format lint test typecheck";
const ALONE: &str = "all clean 1 2 4 8 16";
const NOT_ROUTINE: &str = "apply delete deploy destroy drop install migrate nuke publish purge push remove reset rm \
                           seed send ship sync upload wipe";
/// These only say how to build, and where to go for any other task.
const AWAY: &str = "live prod production release remote staging";

pub(super) fn is_routine(name: &str) -> bool {
    let is_in = |list: &str, word: &str| list.split_whitespace().any(|known| known.eq_ignore_ascii_case(word));
    let words: Vec<&str> = name.split([':', '-', '_']).collect();
    let (first, last) = (words.first().copied().unwrap_or_default(), words.last().copied().unwrap_or_default());
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.".contains(c));
    let has = |list: &str| words.iter().any(|word| is_in(list, word));
    is_in(ALONE, name)
        || (is_plain
            && (is_in(ROUTINE, first) || is_in(ROUTINE_LAST, last))
            && !has(NOT_ROUTINE)
            && (first == "build" || !has(AWAY)))
}
