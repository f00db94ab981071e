//! Fitting text into a message without cutting it silently. Sizes are UTF-16 units, the strictest count in use.

use countersign_client::v1::Span;

/// Kept free for each line that announces a gap.
const GAP_SIZE: usize = 40;
const MARKS_MAX: usize = 3;

pub fn size(text: &str) -> usize {
    text.encode_utf16().count()
}

/// How many bytes of `characters` fit in `size_max`.
fn fitting(characters: impl Iterator<Item = char>, size_max: usize) -> usize {
    let mut used = 0;
    let fits = |character: &char| {
        used += character.len_utf16();
        used <= size_max
    };
    characters.take_while(fits).map(char::len_utf8).sum()
}

/// On one line, so that it cannot pass for further fields.
pub fn line(text: &str, size_max: usize) -> String {
    let kept = match fitting(text.chars(), size_max) {
        all if all == text.len() => text.to_owned(),
        _ => format!("{}… (cut)", text.split_at(fitting(text.chars(), size_max.saturating_sub(7))).0),
    };
    kept.replace(['\n', '\u{2028}', '\u{2029}'], "⏎")
}

pub fn pages(mut text: &str, size_max: usize) -> Vec<&str> {
    let mut pages = Vec::new();
    while !text.is_empty() {
        let (page, rest) = text.split_at(fitting(text.chars(), size_max.max(2)));
        pages.push(page);
        text = rest;
    }
    pages
}

/// The start, the end and the parts that caused the ask, with each gap announced.
pub fn excerpt(text: &str, marks: &[Span], size_max: usize) -> String {
    let share = size_max.saturating_sub(GAP_SIZE * (MARKS_MAX + 1)) / 3;
    let (head, tail) = (fitting(text.chars(), share), text.len() - fitting(text.chars().rev(), share));
    let hidden = marks.iter().filter_map(|mark| {
        let start = head.max(mark.start as usize);
        let marked = text.get(start..tail.min(mark.end as usize)).filter(|marked| !marked.is_empty())?;
        Some((start, start + fitting(marked.chars(), share / MARKS_MAX)))
    });
    let mut kept: Vec<_> = hidden.take(MARKS_MAX).chain([(0, head), (tail, text.len())]).collect();
    kept.sort_unstable();

    let (mut shown, mut done) = (String::new(), 0);
    for (start, end) in kept {
        if let Some(gap) = text.get(done..start).filter(|gap| !gap.is_empty()) {
            shown += &format!("\n⟨{} characters cut⟩\n", gap.chars().count());
        }
        shown += text.get(done.max(start)..end).unwrap_or_default();
        done = done.max(end);
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_caused_the_ask_is_kept_even_in_the_middle() {
        let text = format!("echo {0} && rm -r data && echo {0} end", "😀".repeat(3000));
        let start = text.find("rm").unwrap() as u32;
        let shown = excerpt(&text, &[Span { start, end: start + 10 }, Span { start: 6, end: u32::MAX }], 1000);
        assert!(shown.starts_with("echo 😀") && shown.contains("cut⟩\nrm -r data\n⟨") && shown.ends_with("😀 end"));
        assert!(size(&shown) <= 1000);
    }

    #[test]
    fn pages_lose_nothing() {
        let text = "a😀é\n".repeat(100);
        let pages = pages(&text, 7);
        assert!(pages.iter().all(|page| size(page) <= 7));
        assert_eq!(pages.concat(), text);
    }
}
