//! Components, and no embeds, which Discord hides from some people while it shows the buttons.
//! Untrusted text goes only into code blocks, and no mention is allowed.

use countersign_client::v1::Scope;
use serde_json::{Value, json};

use crate::message::{Button, EDIT_LABEL, Message, Verb};

const FENCE: &str = "```";

/// The flag of a message that is made of components alone.
pub const COMPONENTS: u64 = 1 << 15;

pub fn message(message: &Message) -> Value {
    let details = message.detail_lines();
    let texts = [&message.heading, &message.block, &details];
    let blocks = texts.into_iter().filter(|text| !text.is_empty()).map(|text| code_block(text));
    let legend = texts.iter().any(|text| text.contains(FENCE)).then(|| "ˋˋˋ stands for three backticks".into());
    let texts = [format!("**{}**", message.title)].into_iter().chain(blocks).chain(legend);
    let texts = texts.map(|text| json!({ "type": 10, "content": text }));
    let row = |row: &[Button]| json!({ "type": 1, "components": Vec::from_iter(row.iter().map(button)) });
    let edit = |url| json!({ "type": 1, "components": [{ "type": 2, "style": 5, "label": EDIT_LABEL, "url": url }] });
    let rows = message.button_rows().map(row).chain(message.edit_url.as_ref().map(edit));
    json!({ "flags": COMPONENTS, "components": Vec::from_iter(texts.chain(rows)), "allowed_mentions": { "parse": [] } })
}

/// Three backticks would end the block, and Discord has no way to escape them.
fn code_block(text: &str) -> String {
    format!("{FENCE}\n{}\n{FENCE}", text.replace(FENCE, "ˋˋˋ"))
}

fn button(button: &Button) -> Value {
    let style = match button.verb {
        Verb::Allow(Scope::Once) => 3,
        Verb::Deny => 4,
        _ => 2,
    };
    json!({ "type": 2, "style": style, "label": button.label(), "custom_id": button.data() })
}

pub fn reason_form(button: &Button) -> Value {
    let is_denial = button.verb == Verb::Deny;
    let question = if is_denial { "Why? The agent is told." } else { "What should change?" };
    let input = json!({ "type": 4, "custom_id": "reason", "style": 2, "required": !is_denial, "max_length": 1000 });
    json!({
        "custom_id": button.data(),
        "title": format!("{} {}", button.label(), button.request),
        "components": [{ "type": 18, "label": question, "component": input }],
    })
}

pub fn slash_commands() -> Value {
    let id = json!({ "type": 3, "name": "id", "description": "The id on the card", "required": true });
    let choices = ["once", "session", "always", "session similar", "always similar"]
        .map(|scope| json!({ "name": scope, "value": scope }));
    let scope = json!({ "type": 3, "name": "scope", "description": "How far it reaches", "choices": choices });
    let reason = json!({ "type": 3, "name": "reason", "description": "The agent is told" });
    let agent = json!({ "type": 3, "name": "agent", "description": "A name, a pattern such as pay-*, or all", "required": true });
    let why = json!({ "type": 3, "name": "reason", "description": "For other people" });
    json!([
        { "name": "approve", "description": "Approve a request", "options": [id, scope] },
        { "name": "deny", "description": "Deny a request", "options": [id, reason] },
        { "name": "revise", "description": "Ask for changes", "options": [id, reason] },
        { "name": "pending", "description": "List the requests that wait for you" },
        { "name": "freeze", "description": "Refuse all that agents ask", "options": [agent, why] },
    ])
}
