//! Codex's approval requests: what each asks for, and how each is answered.

use std::path::Path;

use serde_json::{Value, json};

use super::changes;
use crate::object::{BadInput, Object};
use crate::tool_call::ToolCall;

#[derive(Clone, Copy)]
pub enum Approval {
    Command,
    FileChange,
    Permissions,
    McpTool,
    LegacyCommand,
    LegacyPatch,
}

#[derive(Clone, Copy)]
pub enum Verdict<'a> {
    Accept,
    Refuse { reason: &'a str, by_a_person: bool },
}

impl Approval {
    /// `None` for a request that is the client's to answer, such as an MCP server's own question.
    pub fn of(method: &str, params: &Object) -> Option<Self> {
        let kind = || params.get::<Object>("_meta")?.text("codex_approval_kind");
        match method {
            "item/commandExecution/requestApproval" => Some(Self::Command),
            "item/fileChange/requestApproval" => Some(Self::FileChange),
            "mcpServer/elicitation/request" if kind().as_deref() == Some("mcp_tool_call") => Some(Self::McpTool),
            "item/permissions/requestApproval" => Some(Self::Permissions),
            "execCommandApproval" => Some(Self::LegacyCommand),
            "applyPatchApproval" => Some(Self::LegacyPatch),
            _ => None,
        }
    }

    /// `announced` is the file change that `item/started` described.
    pub fn call(self, params: &Object, announced: Option<&Object>) -> Result<ToolCall, BadInput> {
        let patch = |patch| ToolCall::new("patch", params.only(&["grantRoot"]).with("patch", patch));
        let mut call = match self {
            Self::Command => command(params)?,
            Self::LegacyCommand => {
                let words: Vec<String> = params.require("command")?;
                let joined = || shlex::try_join(words.iter().map(String::as_str)).ok();
                let command = script(&words).or_else(joined).ok_or(BadInput::Field("command"))?;
                ToolCall::new("shell", Object::default().with("command", command))
            }
            Self::FileChange => {
                patch(changes::of_item(announced.ok_or(BadInput::Other("Codex has not said what would change"))?)?)
            }
            Self::LegacyPatch => patch(changes::of_legacy_request(params)?),
            Self::Permissions => ToolCall::new("codex.request_permissions", params.only(&["permissions"])),
            Self::McpTool => {
                let (server, meta): (String, _) = (params.require("serverName")?, params.object("_meta")?);
                ToolCall::mcp(&server, &meta.require::<String>("tool_name")?, meta.object("tool_params")?)
            }
        };
        if let Some(environment) = params.text("environmentId").filter(|environment| environment != "local") {
            call.args = call.args.with("environment", environment);
        }
        Ok(ToolCall { cwd: params.optional("cwd")?, reason: params.text("reason"), ..call })
    }

    /// The result, or the message of an error. No answer outlasts its request, so each later call is asked about too.
    pub fn result<'a>(self, verdict: Verdict<'a>, permissions: Option<&Value>) -> Result<Value, &'a str> {
        Ok(match (self, verdict) {
            (Self::Command | Self::FileChange, Verdict::Accept) => json!({ "decision": "accept" }),
            // Codex tells the model that the user rejected what is declined, but that a request with an error failed.
            (Self::Command | Self::FileChange, Verdict::Refuse { reason, by_a_person: false }) => return Err(reason),
            (Self::Command | Self::FileChange, _) => json!({ "decision": "decline" }),
            (Self::Permissions, _) => {
                let granted = permissions.filter(|_| matches!(verdict, Verdict::Accept));
                json!({ "permissions": granted.unwrap_or(&json!({})), "scope": "turn" })
            }
            (Self::McpTool, Verdict::Accept) => json!({ "action": "accept", "content": {} }),
            (Self::McpTool, _) => json!({ "action": "decline", "content": null }),
            (Self::LegacyCommand | Self::LegacyPatch, Verdict::Accept) => json!({ "decision": "approved" }),
            (Self::LegacyCommand | Self::LegacyPatch, Verdict::Refuse { reason, .. }) => {
                json!({ "decision": { "denied": { "rejection": reason } } })
            }
        })
    }
}

fn command(params: &Object) -> Result<ToolCall, BadInput> {
    if let Some(network) = params.optional::<Object>("networkApprovalContext")? {
        let (protocol, host): (String, String) = (network.require("protocol")?, network.require("host")?);
        let args = params.only(&["command"]).with("method", "CONNECT").with("url", format!("{protocol}://{host}"));
        return Ok(ToolCall::new("http", args));
    }
    let command: String = params.require("command")?;
    // Policy asks about a shell call with an argument that it does not know, as it should for wider permissions.
    let args = params.only(&["additionalPermissions"]);
    Ok(match params.optional::<String>("kind")?.as_deref() {
        None | Some("command") => {
            let script = shlex::split(&command).and_then(|words| script(&words));
            ToolCall::new("shell", args.with("command", script.unwrap_or(command)))
        }
        Some("writeStdin") => ToolCall::new("codex.write_stdin", args.with("command", command)),
        Some(kind) => ToolCall::new("shell", args.with("command", command).with("kind", kind)),
    })
}

/// The model's own command, out of the system shell that Codex wraps it in.
fn script(words: &[String]) -> Option<String> {
    let [shell, flag, script] = words else { return None };
    let is_system_shell = ["/bin", "/usr/bin"]
        .iter()
        .any(|folder| ["sh", "bash", "zsh"].iter().any(|name| Path::new(folder).join(name) == Path::new(shell)));
    (is_system_shell && ["-c", "-lc"].contains(&flag.as_str())).then(|| script.clone())
}
