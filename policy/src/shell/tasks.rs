//! Which of a project's tasks are everyday work, going by their names. Every task runner is held to this.

const ROUTINE: &str = "bench build check ci clippy compile coverage e2e fmt format lint spec test tests tsc typecheck \
                       types unit validate verify vet";
/// As in `css:build` and `type-check`.
const ROUTINE_LAST: &str = "build check fmt format lint test typecheck";
const ALONE: &str = "all clean 1 2 4 8 16";
const NOT_ROUTINE: &str = "apply delete destroy drop install migrate nuke purge remove reset rm seed send sync wipe";
/// Each is the start of a word.
const PUBLISHES: [&str; 7] = ["deploy", "promot", "publish", "push", "rollout", "ship", "upload"];
const SCRIPTS: [&str; 9] = [".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"];
/// These only say how to build, and where to go for any other task.
const AWAY: &str = "live prod production release remote staging";

/// The words of `ci:publishDocs`, in lower case.
pub(crate) fn words_of(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    for (c, before) in name.chars().zip([' '].into_iter().chain(name.chars())) {
        let is_separator = ":-_".contains(c);
        if is_separator || (c.is_uppercase() && before.is_lowercase()) {
            words.push(String::new());
        }
        words.last_mut().into_iter().filter(|_| !is_separator).for_each(|word| word.push(c.to_ascii_lowercase()));
    }
    words
}

fn publishes(words: &[String]) -> bool {
    words.iter().any(|word| word != "shipping" && PUBLISHES.iter().any(|start| word.starts_with(start)))
}

pub(super) fn is_routine(name: &str) -> bool {
    let is_in = |list: &str, word: &str| list.split_whitespace().any(|known| known == word);
    let words = words_of(name);
    let [first, last] = [words.first(), words.last()].map(|word| word.map_or("", String::as_str));
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.".contains(c));
    let has = |list: &str| words.iter().any(|word| is_in(list, word));
    is_in(ALONE, name)
        || (is_plain
            && (is_in(ROUTINE, first) || is_in(ROUTINE_LAST, last))
            && !has(NOT_ROUTINE)
            && !publishes(&words)
            && ((first == "build" && !has("and then")) || !has(AWAY)))
}

/// `:::` starts a further task in mise.
pub(super) fn is_plain_argument(value: &str) -> bool {
    let flag = value.strip_prefix("--").and_then(|flag| flag.split('=').next()).filter(|flag| !flag.starts_with("no-"));
    !value.contains(":::") && !crate::glob::is_unknown(value) && !flag.is_some_and(|flag| publishes(&words_of(flag)))
}

/// A test runner loads any file that it is given.
pub(super) fn is_no_other_script(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let file = value.split("::").next().unwrap_or_default();
    file.contains("test") || file.contains("spec") || !SCRIPTS.iter().any(|end| file.ends_with(end))
}
