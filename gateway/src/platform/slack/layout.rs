//! Block Kit. Untrusted text goes only into rich text's `text` elements, which Slack does not parse.

use countersign_client::v1::Scope;
use serde_json::{Value, json};

use crate::message::{Button, EDIT_LABEL, Message, Verb};
use crate::platform::json::merged;

pub fn message(message: &Message) -> Value {
    let bold = |text: &str| json!({ "type": "text", "text": text, "style": { "bold": true } });
    let plain = |text: &str| json!({ "type": "text", "text": text });
    let rich = |kind: &str, elements: Vec<Value>| json!({ "type": "rich_text", "elements": [{ "type": kind, "elements": elements }] });

    let mut blocks = vec![rich("rich_text_section", vec![bold(&message.title)])];
    if !message.heading.is_empty() {
        blocks.push(rich("rich_text_section", vec![bold(&message.heading)]));
    }
    if !message.fields.is_empty() {
        let part = |kind: &str, elements: Vec<Value>| json!({ "type": kind, "elements": elements });
        let field = |(label, value): &(String, String)| match value.contains('\n') {
            true => vec![
                part("rich_text_section", vec![bold(&format!("{label}:"))]),
                part("rich_text_quote", vec![plain(value)]),
            ],
            false => vec![part("rich_text_section", vec![bold(&format!("{label}: ")), plain(value)])],
        };
        blocks.push(part("rich_text", message.fields.iter().flat_map(field).collect()));
        // It keeps the action's own fields from passing for the card's.
        blocks.push(json!({ "type": "divider" }));
    } else if !message.block.is_empty() {
        blocks.push(rich("rich_text_preformatted", vec![plain(&message.block)]));
    }
    for details in message.details.chunks(8) {
        let lines = details.iter().flat_map(|(label, text)| [bold(&format!("{label}: ")), plain(&format!("{text}\n"))]);
        blocks.push(rich("rich_text_section", lines.collect()));
    }
    if !message.buttons.is_empty() {
        let edit = |url| json!({ "type": "button", "text": label(EDIT_LABEL), "action_id": "edit", "url": url });
        let buttons = message.buttons.iter().map(button).chain(message.edit_url.as_ref().map(edit));
        blocks.push(json!({ "type": "actions", "elements": Vec::from_iter(buttons) }));
    }
    json!({ "text": message.title, "blocks": blocks })
}

fn button(button: &Button) -> Value {
    let style = match button.verb {
        Verb::Allow(Scope::Once) => Some("primary"),
        Verb::Deny => Some("danger"),
        _ => None,
    };
    let fields =
        json!({ "type": "button", "text": label(button.label()), "action_id": button.data(), "value": button.data() });
    merged(fields, json!({ "style": style }))
}

/// `state` comes back with the submission, which may reach another gateway.
pub fn reason_form(button: &Button, state: &Value) -> Value {
    let (id, is_denial) = (&button.request, button.verb == Verb::Deny);
    let (title, question) = match is_denial {
        true => ("Deny with reason", format!("Why deny {id}? The agent is told.")),
        false => (button.label(), format!("What should change in {id}? The agent will try again.")),
    };
    json!({
        "type": "modal",
        "callback_id": "deny",
        "private_metadata": state.to_string(),
        "title": label(title),
        "submit": label(button.label()),
        "blocks": [{
            "type": "input",
            "block_id": "reason",
            "optional": is_denial,
            "label": label(&question),
            "element": { "type": "plain_text_input", "action_id": "reason", "multiline": true, "max_length": 1000 },
        }],
    })
}

fn label(text: &str) -> Value {
    json!({ "type": "plain_text", "text": text })
}
