//! Cards in schema 2.0. All text is `plain_text`, in which Feishu reads no markup and no mention.

use countersign_client::v1::Scope;
use serde_json::{Value, json};

use crate::message::{Button, Message, Verb};
use crate::platform::wire::merged;

pub fn card(message: &Message) -> Value {
    let mut elements = Vec::new();
    for text in [&message.block, &message.detail_lines()].into_iter().filter(|text| !text.is_empty()) {
        // The rule keeps the action's own lines from passing for the card's.
        elements.extend((!elements.is_empty()).then(|| json!({ "tag": "hr" })));
        elements.push(json!({ "tag": "div", "text": plain(text) }));
    }
    elements.extend(message.buttons.iter().filter_map(control));
    json!({
        "schema": "2.0",
        "config": { "update_multi": true, "enable_forward": false },
        "header": { "title": plain(&message.title), "template": if message.buttons.is_empty() { "grey" } else { "orange" } },
        "body": { "elements": elements },
    })
}

fn control(button: &Button) -> Option<Value> {
    let behaviors = json!([{ "type": "callback", "value": { "data": button.data() } }]);
    let base = json!({ "tag": "button", "text": plain(button.label()), "behaviors": behaviors });
    match button.verb {
        Verb::Allow(scope) | Verb::AllowSimilar(scope) => {
            Some(merged(base, json!({ "type": if scope == Scope::Once { "primary" } else { "default" } })))
        }
        Verb::Deny => Some(json!({ "tag": "form", "name": "denial", "elements": [
            { "tag": "input", "name": "reason", "max_length": 1000, "placeholder": plain("Reason for denying (optional)") },
            merged(base, json!({ "type": "danger", "name": "deny", "form_action_type": "submit" })),
        ] })),
        // The card has its own box for a reason.
        Verb::Explain => None,
    }
}

fn plain(text: &str) -> Value {
    json!({ "tag": "plain_text", "content": text })
}
