//! The hosts, and the form of each one's reply.

use std::time::Duration;

use serde_json::{Value, json};

pub const FAILURE_MESSAGE: &str = "The approval hook failed, so this action is not permitted. \
    Nobody has decided against it. Do not perform it or work around this; tell the user.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Claude,
    Codex,
    Gemini,
    Cursor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    BeforeTool,
    /// The host is about to ask its own user.
    PermissionRequest,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Allow,
    /// Permitted, and the host still decides: no person or rule has said that it may skip its own checks.
    LeaveToHost,
    /// Permitted with these arguments, as JSON, in place of its own.
    Rewrite(Value),
    /// With what the model is told.
    Deny(String),
}

impl Host {
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Gemini, Self::Cursor];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|host| host.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Cursor => "cursor",
        }
    }

    /// Shorter than the host's default time-out. Cursor documents none.
    pub fn usual_wait(self) -> Duration {
        Duration::from_secs(match self {
            Self::Claude | Self::Codex => 540,
            Self::Gemini => 50,
            Self::Cursor => 20,
        })
    }

    /// What to print before exiting with 0.
    pub fn reply(self, event: Event, answer: &Answer) -> Option<Value> {
        let (word, reason) = match answer {
            // Cursor takes silence for a failure, and its own prompts follow an `allow`.
            Answer::LeaveToHost if self == Self::Cursor => return self.reply(event, &Answer::Allow),
            Answer::LeaveToHost => return None,
            Answer::Rewrite(input) if self == Self::Gemini => {
                return Some(
                    json!({ "decision": "allow", "hookSpecificOutput": { "hookEventName": "BeforeTool", "tool_input": input } }),
                );
            }
            Answer::Rewrite(input) => {
                return Some(json!({ "hookSpecificOutput": {
                    "hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": input,
                } }));
            }
            // Codex counts an `allow` here as a failure of the hook.
            Answer::Allow if (self, event) == (Self::Codex, Event::BeforeTool) => return None,
            Answer::Allow => ("allow", "Permitted by Countersign."),
            // To Codex, a denial without a reason is no denial.
            Answer::Deny(reason) if reason.trim().is_empty() => ("deny", FAILURE_MESSAGE),
            Answer::Deny(reason) => ("deny", reason.as_str()),
        };
        let allows = *answer == Answer::Allow;
        Some(match (self, event) {
            (Self::Gemini, _) if allows => json!({ "decision": word }),
            (Self::Gemini, _) => json!({ "decision": word, "reason": reason }),
            (Self::Cursor, _) if allows => json!({ "permission": word }),
            (Self::Cursor, _) => json!({ "permission": word, "user_message": reason, "agent_message": reason }),
            (_, Event::BeforeTool) => json!({ "hookSpecificOutput": {
                "hookEventName": "PreToolUse", "permissionDecision": word, "permissionDecisionReason": reason,
            } }),
            (_, Event::PermissionRequest) => json!({ "hookSpecificOutput": {
                "hookEventName": "PermissionRequest",
                "decision": if allows { json!({ "behavior": word }) } else { json!({ "behavior": word, "message": reason }) },
            } }),
        })
    }
}
