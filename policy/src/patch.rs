//! Which files a patch changes. It reads unified diffs, git's headers, and Codex's `*** Begin Patch` format.

use std::ops::Range;

use crate::effect::{Access, Replacer};

pub(crate) struct Change {
    pub access: Access,
    pub path: String,
    pub replaces: Option<Replacer>,
    /// The line that names the file.
    pub span: Range<usize>,
}

#[derive(Default)]
pub(crate) struct ParsedPatch {
    pub changes: Vec<Change>,
    /// Why the changes may not be all that the patch does.
    pub doubt: Option<&'static str>,
}

impl ParsedPatch {
    /// A patch with the same changes and no content.
    pub fn outline(&self) -> String {
        let mut lines: Vec<String> = self
            .changes
            .iter()
            .filter_map(|Change { access, path, .. }| match access {
                Access::Remove => Some(format!("*** Delete File: {path}")),
                Access::Move => Some(format!("rename from {path}")),
                Access::Read => Some(format!("copy from {path}")),
                _ => Some(format!("*** Update File: {path}")).filter(|_| !path.contains('\n')),
            })
            .collect();
        lines.dedup();
        lines.extend(self.doubt.map(|_| "*** Not understood".to_owned()));
        lines.join("\n")
    }
}

/// Whether this header leaves nothing of a file that is already there.
fn replacer(header: &str) -> Option<Replacer> {
    let header = header.strip_prefix("***")?.trim_start().get(..4)?.to_ascii_lowercase();
    match header.as_str() {
        "add " => Some(Replacer::Editor),
        "move" => Some(Replacer::Command),
        _ => None,
    }
}

const CODEX_HEADERS: [(&str, Access); 4] = [
    ("add file:", Access::Write),
    ("update file:", Access::Write),
    ("delete file:", Access::Remove),
    ("move to:", Access::Write),
];
const GIT_HEADERS: [(&str, &[Access]); 6] = [
    ("rename from ", &[Access::Read, Access::Move]),
    ("rename old ", &[Access::Read, Access::Move]),
    ("rename to ", &[Access::Write]),
    ("rename new ", &[Access::Write]),
    ("copy from ", &[Access::Read]),
    ("copy to ", &[Access::Write]),
];

/// Tools differ in how far they trust hunk sizes and indentation, so every line that could be a header counts.
pub(crate) fn read(text: &str) -> ParsedPatch {
    let mut parsed = ParsedPatch::default();
    let mut lines = text.split_inclusive('\n').peekable();
    let (mut end, mut previous) = (0, "");
    let mut updated: Option<&str> = None;
    let mut is_codex = false;
    while let Some(raw) = lines.next() {
        let span = end..end + raw.trim_end().len();
        end += raw.len();
        let line = raw.trim().trim_start_matches('\u{feff}');
        let mut add = |access, path: &str| {
            let replaces = replacer(line).filter(|_| access == Access::Write);
            parsed.changes.push(Change { access, path: path.to_owned(), replaces, span: span.clone() });
        };
        let next = lines.peek().map_or("", |next| next.trim());
        let mut doubt = None;
        if let Some(header) = line.strip_prefix("***").map(str::trim_start) {
            let after = |prefix: &str| {
                let (start, rest) = header.split_at_checked(prefix.len())?;
                start.eq_ignore_ascii_case(prefix).then_some(rest.trim())
            };
            is_codex |= after("begin patch").is_some();
            if let Some((prefix, access, path)) =
                CODEX_HEADERS.iter().find_map(|(p, access)| Some((*p, *access, after(p)?)))
            {
                for source in updated.filter(|_| prefix == "move to:").into_iter() {
                    [Access::Read, Access::Move].into_iter().for_each(|access| add(access, source));
                }
                add(access, path);
                updated = Some(path);
            } else if let Some((source, target)) = after("move file:").and_then(|paths| paths.split_once("->")) {
                [Access::Read, Access::Move].into_iter().for_each(|access| add(access, source.trim()));
                add(Access::Write, target.trim());
            } else if raw.starts_with('*')
                && !["begin patch", "end patch", "end of file"].iter().any(|known| after(known).is_some())
            {
                doubt = Some("has a patch header that is not understood");
            }
        } else if let Some(old) = line.strip_prefix("--- ").filter(|_| next.starts_with("+++ ")) {
            let removed = next.get(4..).and_then(file_name).is_some_and(|new| new == "/dev/null");
            doubt = named(old, |path| add(if removed { Access::Remove } else { Access::Write }, path));
        } else if let Some(new) =
            line.strip_prefix("+++ ").filter(|_| previous.starts_with("--- ") || next.starts_with("@@ -"))
        {
            doubt = named(new, |path| add(Access::Write, path));
        } else if let Some(old) = line.strip_prefix("--- ").filter(|_| next.starts_with("@@ -")) {
            doubt = named(old, |path| add(Access::Write, path));
        } else if is_codex && !raw.starts_with(char::is_alphabetic) {
            // Content.
        } else if let Some(paths) = line.strip_prefix("diff --git ") {
            let access = if next.starts_with("deleted file") { Access::Remove } else { Access::Write };
            match paths.find(" b/").or(paths.find(" \"b/")).or(paths.find(' ')).map(|middle| paths.split_at(middle)) {
                Some((old, new)) => {
                    doubt = named(old, |path| add(access, path)).or(named(new, |path| add(access, path)))
                }
                None => doubt = Some("has a patch header that is not understood"),
            }
        } else if let Some(path) = line.strip_prefix("Index: ") {
            doubt = named(path, |path| add(Access::Write, path));
        } else if let Some((name, accesses)) = GIT_HEADERS.iter().find_map(|(p, all)| Some((raw.strip_prefix(p)?, all)))
        {
            match file_name(name) {
                Some(path) => accesses.iter().for_each(|access| add(*access, &path)),
                None => doubt = Some("names a file in a way that is not understood"),
            }
        } else if raw.starts_with("new ") && line.ends_with("mode 120000") {
            doubt = Some("creates a symbolic link, which could lead anywhere");
        }
        parsed.doubt = parsed.doubt.or(doubt);
        previous = line;
    }
    if parsed.changes.is_empty() {
        parsed.doubt = Some("is a patch in which no file name was found");
    }
    parsed
}

/// Reports the file that a diff header names, without git's `a/` or `b/`. Returns a doubt if it cannot.
fn named(header: &str, mut found: impl FnMut(&str)) -> Option<&'static str> {
    match file_name(header).as_deref() {
        None => return Some("names a file in a way that is not understood"),
        Some("/dev/null") => {}
        Some(path) => found(path.strip_prefix("a/").or(path.strip_prefix("b/")).unwrap_or(path)),
    }
    None
}

/// A name up to the tab before its timestamp, or in C's quotes as git writes unusual ones.
fn file_name(header: &str) -> Option<String> {
    let header = header.trim();
    let Some(quoted) = header.strip_prefix('"') else {
        let name = header.split('\t').next()?;
        // An editor may have turned the tab into spaces.
        let is_date = |word: &str| word.len() == 10 && word.split('-').all(|part| part.parse::<u16>().is_ok());
        let words: Vec<&str> = name.split(' ').take_while(|word| !is_date(word)).collect();
        return Some(words.join(" ").trim_end().to_owned()).filter(|name| !name.is_empty());
    };
    let (mut bytes, mut name) = (quoted.bytes(), Vec::new());
    loop {
        name.push(match bytes.next()? {
            b'"' => return String::from_utf8(name).ok(),
            b'\\' => match bytes.next()? {
                b't' => b'\t',
                b'n' => b'\n',
                literal @ (b'"' | b'\\') => literal,
                first => u8::from_str_radix(str::from_utf8(&[first, bytes.next()?, bytes.next()?]).ok()?, 8).ok()?,
            },
            byte => byte,
        });
    }
}
