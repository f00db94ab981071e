//! Text that is safe to show.

use std::fmt::{self, Write};
use std::ops::Range;

use crate::mask;

pub(crate) const MASK: &str = "⟨secret⟩";

/// Text with its secrets masked, and its control and invisible characters made visible.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shown(String);

impl Shown {
    /// Keeps newlines and tabs.
    pub fn text(text: &str) -> Shown {
        Shown::marked(text, &[]).0
    }

    /// One line: newlines are made visible too.
    pub fn line(text: &str) -> Shown {
        let shown = Shown::text(text);
        if shown.0.contains(['\n', '\t']) { Shown(shown.0.replace('\n', "⏎").replace('\t', " ")) } else { shown }
    }

    /// Masks secrets and changes nothing else, for text that is to be judged and not shown.
    pub fn masked(text: &str) -> String {
        let (mut out, mut at) = (String::with_capacity(text.len()), 0);
        for secret in mask::secrets(text) {
            out.extend([text.get(at..secret.start).unwrap_or_default(), MASK]);
            at = secret.end;
        }
        out + text.get(at..).unwrap_or_default()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Also says where the `marks` of `text`, which are sorted and apart, lie in the result.
    pub(crate) fn marked(text: &str, marks: &[Range<usize>]) -> (Shown, Vec<Range<usize>>) {
        let mut secrets = mask::secrets(text).into_iter().peekable();
        if secrets.peek().is_none() && marks.is_empty() && !text.contains(is_hidden) {
            return (Shown(text.to_owned()), Vec::new());
        }
        let mut edges = marks.iter().flat_map(|mark| [mark.start, mark.end]).peekable();
        let (mut out, mut moved) = (String::with_capacity(text.len()), Vec::new());
        for (at, c) in text.char_indices() {
            while edges.next_if(|edge| *edge <= at).is_some() {
                moved.push(out.len());
            }
            secrets.next_if(|secret| secret.end <= at);
            match secrets.peek() {
                Some(secret) if secret.start == at => out.push_str(MASK),
                Some(secret) if secret.start < at => {}
                _ if is_hidden(c) => drop(write!(out, "⟨U+{:04X}⟩", u32::from(c))),
                _ => out.push(c),
            }
        }
        moved.extend(edges.map(|_| out.len()));
        let (pairs, _) = moved.as_chunks();
        (Shown(out), pairs.iter().map(|[start, end]| *start..*end).filter(|mark| !mark.is_empty()).collect())
    }
}

/// Characters that move the cursor, reorder text, pass for a space or take no room.
fn is_hidden(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c,
            '\u{a0}' | '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}' | '\u{2000}'..='\u{200f}'
            | '\u{2028}'..='\u{202f}' | '\u{205f}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fdd0}'..='\u{fdef}'
            | '\u{feff}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e01ef}')
}

impl fmt::Display for Shown {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

impl From<Shown> for String {
    fn from(shown: Shown) -> String {
        shown.0
    }
}
