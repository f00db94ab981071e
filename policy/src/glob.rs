//! Wildcards: those an operator writes in a pattern, and the holes in a word that only the shell can fill.
//!
//! A hole is a Unicode noncharacter inside an ordinary string, so that a quoted `*` stays a plain character. Should
//! one occur in real text, that text merely counts as less certain than it is.

use std::str::Chars;

/// An unquoted `*`: part of one file name.
pub(crate) const STAR: char = '\u{fdd0}';
/// An unquoted `?` or `[...]`.
pub(crate) const ONE: char = '\u{fdd1}';
/// Some digits.
pub(crate) const NUMBER: char = '\u{fdd2}';
/// As a whole path component: any depth of directories.
pub(crate) const DEEP: char = '\u{fdd3}';
/// Any text at all.
pub(crate) const UNKNOWN: char = '\u{fdd4}';
/// Any text, from a variable that is named like a secret.
pub(crate) const SECRET: char = '\u{fdd5}';

pub(crate) fn is_hole(c: char) -> bool {
    (STAR..=SECRET).contains(&c)
}

pub(crate) fn has_hole(text: &str) -> bool {
    !text.is_ascii() && text.contains(is_hole)
}

pub(crate) fn is_unknown(text: &str) -> bool {
    !text.is_ascii() && text.contains([UNKNOWN, SECRET])
}

/// Text with holes, for a person to read.
pub(crate) fn readable(text: &str) -> String {
    text.replace([STAR, NUMBER], "*").replace(ONE, "?").replace(DEEP, "**").replace([UNKNOWN, SECRET], "…")
}

/// Turns the wildcards that a program such as `find` would interpret into holes.
pub(crate) fn activate(text: &str) -> String {
    let mut out = String::new();
    let last_bracket = text.rfind(']');
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        out.push(match c {
            '*' => STAR,
            '?' => ONE,
            '[' if last_bracket > Some(at + 1) => {
                // Classes nest, as in `[[:alpha:]]`, so everything up to the last bracket is one hole.
                let single = text.get(at + 1..).and_then(|rest| rest.find(']')).map(|end| at + 1 + end) == last_bracket;
                let inside: String =
                    chars.by_ref().take_while(|(index, _)| Some(*index) != last_bracket).map(|(_, c)| c).collect();
                match (inside.contains('/') || is_unknown(&inside), single) {
                    (true, _) => UNKNOWN,
                    (false, true) => ONE,
                    (false, false) => STAR,
                }
            }
            other => other,
        });
    }
    out
}

/// A pattern that matches `text` and nothing else.
pub(crate) fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?")
}

pub(crate) fn is_literal(pattern: &str) -> bool {
    !pattern.contains(['*', '?', '\\'])
}

/// Whether `text` fits `pattern`, where `*` is any run of characters, `?` is one, and `\` quotes the next.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    matches_by(pattern, text, |a, b| a == b)
}

#[inline]
pub(crate) fn matches_any_case(pattern: &str, text: &str) -> bool {
    // A recursive read tries each of its names against hundreds of patterns, and the last letter rules out most.
    let ends_otherwise = matches!(
        (pattern.as_bytes().last(), text.as_bytes().last()),
        (Some(wanted), Some(last)) if !b"*?".contains(wanted) && !wanted.eq_ignore_ascii_case(last)
    );
    !ends_otherwise && matches_by(pattern, text, |a, b| a.eq_ignore_ascii_case(&b))
}

fn matches_by(pattern: &str, text: &str, same: impl Fn(char, char) -> bool) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    let mut retry = None;
    // After a star, goes straight to where the next plain character fits, if it does anywhere.
    let seek = |after_star: &Chars, text: &mut Chars| {
        let Some(next) = after_star.clone().next().filter(|c| !matches!(c, '*' | '?' | '\\')) else { return true };
        let rest = text.as_str().trim_start_matches(|c| !same(next, c));
        *text = rest.chars();
        !rest.is_empty()
    };
    loop {
        let fits = match pattern.next() {
            Some('*') if pattern.as_str().is_empty() => return true,
            Some('*') => {
                if !seek(&pattern, &mut text) {
                    return false;
                }
                retry = Some((pattern.clone(), text.clone()));
                true
            }
            Some('?') => text.next().is_some_and(|c| !is_hole(c)),
            Some(c) => {
                let literal = if c == '\\' { pattern.next().unwrap_or(c) } else { c };
                text.next().is_some_and(|c| same(literal, c))
            }
            None if text.as_str().is_empty() => return true,
            None => false,
        };
        if !fits {
            let Some((after_star, rest)) = &mut retry else { return false };
            if rest.next().is_none() || !seek(after_star, rest) {
                return false;
            }
            (pattern, text) = (after_star.clone(), rest.clone());
        }
    }
}

/// Whether some filling of the holes in `word` could fit `pattern`. It errs towards yes.
pub(crate) fn may_match(pattern: &str, word: &str) -> bool {
    if !has_hole(word) {
        return matches_any_case(pattern, word);
    }
    // The usual case, `$x`, is tried against every rule.
    if word.chars().all(|c| is_hole(c) && c != ONE) {
        return true;
    }
    fn agree(pattern: impl Iterator<Item = char>, word: impl Iterator<Item = char>) -> bool {
        let mut fixed = pattern.take_while(|c| !"*?\\".contains(*c)).zip(word.take_while(|c| !is_hole(*c)));
        fixed.all(|(a, b)| a.eq_ignore_ascii_case(&b))
    }
    // With wildcards on both sides, only the fixed beginnings and ends can disagree.
    agree(pattern.chars(), word.chars())
        && agree(pattern.chars().rev(), word.chars().rev())
        && (!is_literal(pattern) || matches_any_case(&escape(word).replace(ONE, "?").replace(is_hole, "*"), pattern))
}
