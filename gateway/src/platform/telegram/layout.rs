//! Messages and inline keyboards. There is no parse mode: untrusted text lies in `pre` and `code` entities, where
//! names and links stay dead.

use serde_json::{Value, json};

use crate::excerpt::size;
use crate::message::{Button, EDIT_LABEL, Message};

pub fn layout(message: &Message) -> Value {
    let (mut text, mut entities) = (String::new(), Vec::new());
    let mut add = |before: &str, part: &str, kind: &str| {
        text += before;
        entities.push(json!({ "type": kind, "offset": size(&text), "length": size(part) }));
        text += part;
    };
    add("", &message.title, "bold");
    if !message.heading.is_empty() {
        add("\n", &message.heading, "code");
    }
    for (label, value) in &message.fields {
        // A label in quotes is any text at all.
        add("\n", &format!("{label}:"), if label.contains('"') { "code" } else { "bold" });
        if value.contains('\n') { add("\n", value, "pre") } else { add(" ", value, "code") }
    }
    if message.fields.is_empty() && !message.block.is_empty() {
        add("\n", &message.block, "pre");
    }
    // The divider keeps the action's own fields from passing for the card's.
    let mut rule = if message.fields.is_empty() { "" } else { "\n――――――――" };
    for (label, value) in &message.details {
        add(&format!("{}\n{label}: ", std::mem::take(&mut rule)), value, "code");
    }
    let button = |button: &Button| json!({ "text": button.label(), "callback_data": button.data() });
    let mut rows: Vec<_> = message.button_rows().map(|row| Vec::from_iter(row.iter().map(button))).collect();
    rows.extend(message.edit_url.as_ref().map(|url| vec![json!({ "text": EDIT_LABEL, "url": url })]));
    json!({
        "text": text,
        "entities": entities,
        "link_preview_options": { "is_disabled": true },
        "reply_markup": { "inline_keyboard": rows },
    })
}
