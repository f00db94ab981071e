//! Cards in schema 2.0. All text is `plain_text`, in which Feishu reads no markup and no mention.

use countersign_client::v1::Scope;
use serde_json::{Value, json};

use crate::message::{Button, EDIT_LABEL, Message, Verb};
use crate::platform::json::merged;

pub fn card(message: &Message) -> Value {
    let mut elements = Vec::new();
    for text in [&message.heading, &message.block, &message.detail_lines()].into_iter().filter(|text| !text.is_empty())
    {
        // The divider keeps the action's own lines from passing for the card's.
        elements.extend((!elements.is_empty()).then(|| json!({ "tag": "hr" })));
        elements.push(json!({ "tag": "div", "text": plain(text) }));
    }
    elements.extend(message.buttons.iter().filter_map(approval));
    let edit = |url| json!({ "tag": "button", "text": plain(EDIT_LABEL), "behaviors": [{ "type": "open_url", "default_url": url }] });
    elements.extend(message.edit_url.as_ref().map(edit));
    let denials = Vec::from_iter(message.buttons.iter().filter_map(denial));
    if !denials.is_empty() {
        let reason = plain("Reason for denying, or what should change");
        let reason = json!({ "tag": "input", "name": "reason", "max_length": 1000, "placeholder": reason });
        elements.push(json!({ "tag": "form", "name": "denial", "elements": ([vec![reason], denials].concat()) }));
    }
    json!({
        "schema": "2.0",
        "config": { "update_multi": true, "enable_forward": false },
        "header": { "title": plain(&message.title), "template": if message.buttons.is_empty() { "grey" } else { "orange" } },
        "body": { "elements": elements },
    })
}

fn approval(button: &Button) -> Option<Value> {
    let (Verb::Allow(scope) | Verb::AllowSimilar(scope)) = button.verb else { return None };
    Some(control(button, json!({ "type": if scope == Scope::Once { "primary" } else { "default" } })))
}

/// The card has its own box for a reason, so it needs no button that asks for one.
fn denial(button: &Button) -> Option<Value> {
    let (kind, name) = match button.verb {
        Verb::Deny => ("danger", "deny"),
        Verb::Revise => ("default", "revise"),
        _ => return None,
    };
    Some(control(button, json!({ "type": kind, "name": name, "form_action_type": "submit" })))
}

fn control(button: &Button, more: Value) -> Value {
    let behaviors = json!([{ "type": "callback", "value": { "data": button.data() } }]);
    merged(json!({ "tag": "button", "text": plain(button.label()), "behaviors": behaviors }), more)
}

fn plain(text: &str) -> Value {
    json!({ "tag": "plain_text", "content": text })
}
