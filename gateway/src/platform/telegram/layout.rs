//! Messages and inline keyboards. There is no parse mode: untrusted text lies in `pre` and `code` entities, where
//! names and links stay dead.

use serde_json::{Value, json};

use crate::excerpt::size;
use crate::message::{Button, Message};

pub fn layout(message: &Message) -> Value {
    let (mut text, mut entities) = (String::new(), Vec::new());
    let mut add = |before: &str, part: &str, kind: &str| {
        text += before;
        entities.push(json!({ "type": kind, "offset": size(&text), "length": size(part) }));
        text += part;
    };
    add("", &message.title, "bold");
    if !message.block.is_empty() {
        add("\n", &message.block, "pre");
    }
    for (label, value) in &message.details {
        add(&format!("\n{label}: "), value, "code");
    }
    let button = |button: &Button| json!({ "text": button.label(), "callback_data": button.data() });
    let rows: Vec<_> = message.button_rows().map(|row| Vec::from_iter(row.iter().map(button))).collect();
    json!({
        "text": text,
        "entities": entities,
        "link_preview_options": { "is_disabled": true },
        "reply_markup": { "inline_keyboard": rows },
    })
}
