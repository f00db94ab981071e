//! Whether a format for `ps`, `docker`, `kubectl` or a cloud's client selects only what cannot hold a secret.

use std::sync::LazyLock;

use regex::Regex;

const HARMLESS: &str = "%cpu %mem c comm cputime created createdat creationtimestamp driver etime etimes group id image \
                        images ipaddress labels lstart mounts name names namespace networks ni nice nlwp nodename pcpu \
                        pgid pid pmem ports ppid pri replicas repository restartcount rss runningfor size start stat \
                        state status sz tag time tty ucomm uid user vsz";
const TABLES: [&str; 6] = ["wide", "name", "table", "jsonpath", "custom-columns", "go-template"];

#[expect(clippy::expect_used, reason = "the pattern is a constant, and the tests of `kubectl` compile it")]
static SELECTOR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(range +)?((?:\.[A-Za-z]*(?:\[[0-9*:]*\])?)+)").expect("the pattern is valid"));

pub(super) fn are_harmless(format: &str) -> bool {
    let is_harmless = |name: &str| HARMLESS.split_whitespace().any(|known| known.eq_ignore_ascii_case(name));
    if crate::glob::has_hole(format) || format.contains(['$', '@']) || format.contains("..") {
        return false;
    }
    if !format.contains(['.', '{', '[']) {
        // In `pid=,comm=` each column has an empty title.
        let mut columns = format.split([',', ' ']).map(|column| column.split([':', '=']).next().unwrap_or_default());
        return TABLES.iter().take(3).any(|table| *table == format) || columns.all(is_harmless);
    }
    let is_template = format.split_once('=').is_none_or(|(kind, _)| TABLES.contains(&kind) || kind.contains('{'));
    let selects = |selector: regex::Captures| {
        let names: Vec<&str> = selector.get(2).map_or("", |path| path.as_str()).split(['.', '[']).collect();
        let last = names.iter().rfind(|name| name.starts_with(char::is_alphabetic));
        selector.get(1).is_some()
            || names.iter().any(|name| ["status", "State"].contains(name))
            || last.is_some_and(|name| is_harmless(name))
    };
    // A name in brackets, or a bare `{}`, would select something that is not seen here.
    let is_plain =
        !SELECTOR.replace_all(format, "x").contains(['[', '*']) && !format.contains("{}") && !format.contains("index");
    is_template && is_plain && SELECTOR.is_match(format) && SELECTOR.captures_iter(format).all(selects)
}
