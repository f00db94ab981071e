//! Small edits to YAML text, made at the positions that the parser reports, so that comments and layout stay.
//!
//! Each returns the new text, or `None` for a form that it does not handle. Anchors, tags and other rare forms can
//! still make an edit wrong, so the caller must parse the result and check it.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

/// A top-level key, and a key in the mapping under it.
pub type Path<'a> = [&'a str; 2];

/// Adds the key, or replaces its value if that is a scalar or an alias.
pub fn set(text: &str, [section, key]: Path, value: &str) -> Option<String> {
    let root = parse(text)?;
    let (heading, mapping) = root.entry(section)?;
    if let Some((_, old)) = mapping.entry(key) {
        let space = if old.range.is_empty() { " " } else { "" };
        return splice(text, old.range.clone(), &format!("{space}{value}")).filter(|_| old.children.is_empty());
    }
    let entry = format!("{key}: {value}");
    match (mapping.children.first(), mapping.is_flow) {
        (Some(_), true) => append_in_flow(text, mapping, &entry),
        (Some(first), false) => add_line(text, mapping.range.end, &format!("{}{entry}", line_prefix(text, first)?)),
        // Nothing, `null` or `{}` becomes a block mapping.
        (None, _) => {
            let indent = line_prefix(text, heading)?;
            let start = text.get(..mapping.range.start)?.trim_end_matches(' ').len();
            add_line(&splice(text, start..mapping.range.end, "")?, start, &format!("{indent}  {entry}"))
        }
    }
}

/// Adds `item` to the end of a list.
pub fn push(text: &str, path: Path, item: &str) -> Option<String> {
    let root = parse(text)?;
    let list = root.list(path)?;
    if list.is_flow {
        return append_in_flow(text, list, item);
    }
    add_line(text, list.range.end, &format!("{}{item}", dash(text, list.children.last()?)?))
}

/// Removes every `item` from a list.
pub fn remove(text: &str, path: Path, item: &str) -> Option<String> {
    let mut text = text.to_owned();
    loop {
        let root = parse(&text)?;
        let list = root.list(path)?;
        let Some(node) = list.children.iter().find(|node| node.is(item)) else { return Some(text) };
        if list.is_flow {
            text = splice(&text, flow_item(&text, node)?, "")?;
            continue;
        }
        dash(&text, node)?;
        text = splice(&text, whole_lines(&text, node.range.clone())?, "")?;
        // A block list without items would be null.
        if list.children.len() == 1 {
            return set(&text, path, "[]");
        }
    }
}

struct Node {
    /// In bytes. A value that is left out has an empty range, just after its key's colon.
    range: Range<usize>,
    kind: Kind,
    is_flow: bool,
    /// A list's items, or a mapping's keys and values in turn.
    children: Vec<Node>,
}

#[derive(PartialEq)]
enum Kind {
    Scalar(String),
    Alias,
    List,
    Mapping,
}

impl Node {
    fn is(&self, scalar: &str) -> bool {
        matches!(&self.kind, Kind::Scalar(value) if value == scalar)
    }

    fn entry(&self, key: &str) -> Option<(&Self, &Self)> {
        let (entries, _) = self.children.as_chunks();
        let [key, value] = entries.iter().find(|[name, _]| self.kind == Kind::Mapping && name.is(key))?;
        Some((key, value))
    }

    fn list(&self, [section, key]: Path) -> Option<&Self> {
        Some(self.entry(section)?.1.entry(key)?.1).filter(|node| node.kind == Kind::List)
    }
}

/// The root of the first document.
fn parse(text: &str) -> Option<Node> {
    let mut open: Vec<Node> = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.ok()?;
        let Some(range) = span.byte_range() else { continue };
        let node = |kind, range, is_flow| Node { range, kind, is_flow, children: Vec::new() };
        let complete = match event {
            Event::SequenceStart { style, .. } | Event::MappingStart { style, .. } => {
                let kind = if matches!(event, Event::SequenceStart { .. }) { Kind::List } else { Kind::Mapping };
                open.push(node(kind, range, style == StructureStyle::Flow));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let mut closed = open.pop()?;
                closed.range.end = if closed.is_flow { range.start + 1 } else { closed.children.last()?.range.end };
                closed
            }
            Event::Scalar { value, style, .. } => {
                // A block scalar's span takes in the blank lines after it.
                let source = text.get(range.clone())?.trim_end();
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let is_left_out = is_plain && (value.is_empty() || (value == "~" && source != "~"));
                let range = match open.last().and_then(|parent| after_colon(text, parent)) {
                    Some(at) if is_left_out => at..at,
                    _ => range.start..range.start + source.len(),
                };
                node(Kind::Scalar(value.into_owned()), range, false)
            }
            Event::Alias { .. } => node(Kind::Alias, range, false),
            _ => continue,
        };
        match open.last_mut() {
            Some(parent) => parent.children.push(complete),
            None => return Some(complete),
        }
    }
    None
}

/// The position after the colon that follows the last child so far.
fn after_colon(text: &str, parent: &Node) -> Option<usize> {
    let rest = text.get(parent.children.last()?.range.end..)?.trim_start_matches(' ').strip_prefix(':')?;
    Some(text.len() - rest.len())
}

/// What comes before a node on its line.
fn line_prefix<'a>(text: &'a str, node: &Node) -> Option<&'a str> {
    text.get(..node.range.start)?.rsplit('\n').next()
}

/// The indentation and dash before an item of a block list.
fn dash<'a>(text: &'a str, item: &Node) -> Option<&'a str> {
    line_prefix(text, item).filter(|prefix| prefix.trim() == "-")
}

fn line_end(text: &str, at: usize) -> Option<usize> {
    Some(text.get(at..)?.find('\n').map_or(text.len(), |length| at + length))
}

/// Widens `range` to whole lines, with the line break before them.
fn whole_lines(text: &str, range: Range<usize>) -> Option<Range<usize>> {
    Some(text.get(..range.start)?.rfind('\n')?..line_end(text, range.end)?)
}

/// An item of a flow list with its comma, or its whole line if nothing else is on it.
fn flow_item(text: &str, item: &Node) -> Option<Range<usize>> {
    let (before, after) = (text.get(..item.range.start)?, text.get(item.range.end..)?);
    let range = match (before.trim_end_matches(' ').strip_suffix(','), after.trim_start_matches(' ').strip_prefix(','))
    {
        (Some(before), _) => before.len()..item.range.end,
        (None, Some(after)) => item.range.start..text.len() - after.trim_start_matches(' ').len(),
        (None, None) => item.range.clone(),
    };
    let is_alone = line_prefix(text, item)?.trim().is_empty() && line_end(text, range.end)? == range.end;
    if is_alone { whole_lines(text, range) } else { Some(range) }
}

fn append_in_flow(text: &str, collection: &Node, item: &str) -> Option<String> {
    let (at, comma) =
        collection.children.last().map_or((collection.range.start + 1, ""), |last| (last.range.end, ", "));
    splice(text, at..at, &format!("{comma}{item}"))
}

/// Adds `line` below the line that holds the position `at`.
fn add_line(text: &str, at: usize, line: &str) -> Option<String> {
    let end = line_end(text, at)?;
    splice(text, end..end, &format!("\n{line}"))
}

fn splice(text: &str, range: Range<usize>, new: &str) -> Option<String> {
    Some([text.get(..range.start)?, new, text.get(range.end..)?].concat())
}
