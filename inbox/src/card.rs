//! A card's body, laid out. Every character of it appears, in order, as text.

use std::ops::Range;

use countersign_client::v1::{Card, Field, Layout};
use maud::{Markup, PreEscaped, Render, html};

/// A longer value stands under its label.
const SHORT_BYTES_MAX: usize = 60;

pub fn body(card: &Card) -> Markup {
    match card.layout() {
        _ if !card.fields.is_empty() => html! {
            dl.fields { @for field in &card.fields { (row(field)) } }
            details.exact { summary { "The same as JSON" } div.action.tree { (tree(&card.body)) } }
        },
        Layout::Diff => {
            let mut hunk = Hunk::default();
            let lines =
                lines(&card.body).map(|line| (hunk.class(card.body.get(line.clone()).unwrap_or_default()), line));
            html! { pre.action.diff { @for (class, line) in lines { span.(class) { (marked(card, line)) } } } }
        }
        Layout::Arguments => html! { div.action.tree { (tree(&card.body)) } },
        Layout::Command | Layout::Unspecified => html! { pre.action { code { (marked(card, 0..card.body.len())) } } },
    }
}

fn row(field: &Field) -> Markup {
    let is_long = field.value.contains('\n') || field.value.len() > SHORT_BYTES_MAX;
    html! {
        div.long[is_long] {
            dt { bdi { (field.label) } }
            dd {
                div.value dir="auto" { (field.value) }
                @if let Some(was) = &field.was { div.was { "Edited. The agent asked for " del dir="auto" { (was) } } }
            }
        }
    }
}

fn lines(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.split_inclusive('\n').scan(0, |end, line| Some(std::mem::replace(end, *end + line.len())..*end))
}

/// Within a hunk, a removed line that starts with `--` looks like a file's header.
#[derive(Default)]
struct Hunk {
    old_lines_left: usize,
    new_lines_left: usize,
}

impl Hunk {
    fn class(&mut self, line: &str) -> &'static str {
        let has_ended = self.old_lines_left == 0 && self.new_lines_left == 0;
        let is_header = |start| line.starts_with(start);
        if is_header("*** ") || is_header("diff ") || (has_ended && (is_header("--- ") || is_header("+++ "))) {
            *self = Self::default();
            return "file";
        }
        if line.starts_with("@@") {
            // One that states no lengths lasts until the next file.
            let length = |sign| match line
                .split(' ')
                .find_map(|word| word.strip_prefix(sign))
                .map(|range: &str| range.split_once(','))
            {
                Some(Some((_, length))) => length.parse().unwrap_or(usize::MAX),
                Some(None) => 1,
                None => usize::MAX,
            };
            *self = Self { old_lines_left: length('-'), new_lines_left: length('+') };
            return "hunk";
        }
        let (class, old, new) = match line.chars().next() {
            Some('+') => ("added", 0, 1),
            Some('-') => ("removed", 1, 0),
            Some('\\') => ("same", 0, 0),
            _ => ("same", 1, 1),
        };
        self.old_lines_left = self.old_lines_left.saturating_sub(old);
        self.new_lines_left = self.new_lines_left.saturating_sub(new);
        class
    }
}

/// A mark that overlaps another, or splits a character, is left out. Its text is not.
fn marked(card: &Card, range: Range<usize>) -> Markup {
    let (mut page, mut done) = (String::new(), range.start);
    let first = card.marks.partition_point(|mark| mark.end as usize <= range.start);
    for mark in card.marks.iter().skip(first).take_while(|mark| (mark.start as usize) < range.end) {
        let (start, end) = ((mark.start as usize).max(range.start), (mark.end as usize).min(range.end));
        if let (Some(before), Some(inside)) = (card.body.get(done..start), card.body.get(start..end)) {
            html! { (before) mark { (inside) } }.render_to(&mut page);
            done = end;
        }
    }
    card.body.get(done..range.end).unwrap_or_default().render_to(&mut page);
    PreEscaped(page)
}

/// Follows the lines of the indented JSON without parsing it, which could round a number or drop a key.
fn tree(json: &str) -> Markup {
    let (mut page, mut depth) = (String::new(), 0);
    for line in json.lines().map(str::trim_start) {
        if line.ends_with(['{', '[']) {
            depth += 1;
            page += "<details open>";
            html! { summary { (entry(line)) } }.render_to(&mut page);
        } else if depth > 0 && line.starts_with(['}', ']']) {
            depth -= 1;
            html! { div.close { (line) } }.render_to(&mut page);
            page += "</details>";
        } else {
            html! { div { (entry(line)) } }.render_to(&mut page);
        }
    }
    PreEscaped(page + &"</details>".repeat(depth))
}

fn entry(line: &str) -> Markup {
    let key_end = line.find("\": ").filter(|end| line.get(..*end).is_some_and(|key| !key.contains('\\')));
    let (key, value) = line.split_at(key_end.map_or(0, |end| end + 2));
    html! { span.key { (key) } (value) }
}
