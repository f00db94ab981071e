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
        Layout::Diff => html! {
            pre.action.diff { @for line in lines(&card.body) { span.(diff_class(card, &line)) { (marked(card, line)) } } }
        },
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

fn diff_class(card: &Card, line: &Range<usize>) -> &'static str {
    let line = card.body.get(line.clone()).unwrap_or_default();
    let starts = [
        ("+++ ", "file"),
        ("--- ", "file"),
        ("*** ", "file"),
        ("diff ", "file"),
        ("@@", "hunk"),
        ("+", "added"),
        ("-", "removed"),
    ];
    starts.into_iter().find(|(start, _)| line.starts_with(start)).map_or("same", |(_, class)| class)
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
