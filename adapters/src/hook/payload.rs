//! What a host writes to its hook.

use std::path::{Component, Path, PathBuf};

use super::{Event, Host, gemini, tools};
use crate::object::{BadInput, Object};
use crate::tool_call::ToolCall;

pub struct Payload {
    pub call: ToolCall,
    pub conversation: String,
    /// The call's arguments as the host sent them.
    pub input: Object,
    /// Set for a host that may follow the hook with a question of its own about the same call.
    pub turn: Option<String>,
    /// The user has switched the host's own approvals off.
    pub switched_off: bool,
    pub is_for_the_user: bool,
}

impl Payload {
    /// Sets `host` and `event` as soon as they are known, since even a denial of bad input must have the right form.
    pub fn read(host: &mut Host, input: &[u8], event: &mut Event) -> Result<Self, BadInput> {
        let payload = Object::parse(input)?;
        // Cursor also runs the hooks in Claude Code's settings.
        if *host == Host::Claude && payload.raw("cursor_version").is_some() {
            *host = Host::Cursor;
        }
        let host = *host;
        let event_name = payload.optional::<String>("hook_event_name")?;
        if event_name.as_deref() == Some("PermissionRequest") {
            *event = Event::PermissionRequest;
        }
        let name = || payload.require::<String>("tool_name");
        let mut call = match (host, event_name.as_deref()) {
            (Host::Claude | Host::Codex, None | Some("PreToolUse" | "PermissionRequest"))
            | (Host::Cursor, None | Some("preToolUse" | "PreToolUse")) => {
                tools::translate(host, &name()?, arguments(&payload)?)?
            }
            (Host::Gemini, None | Some("BeforeTool")) => match payload.optional::<Object>("mcp_context")? {
                Some(mcp) => {
                    let (server, tool): (String, String) = (mcp.require("server_name")?, mcp.require("tool_name")?);
                    ToolCall::mcp(&server, &tool, arguments(&payload)?)
                }
                None => tools::translate(host, &name()?, arguments(&payload)?)?,
            },
            (Host::Cursor, Some("beforeShellExecution")) => {
                tools::translate(host, "Shell", payload.only(&["command"]))?
            }
            (Host::Cursor, Some("beforeReadFile")) => tools::translate(host, "Read", payload.only(&["file_path"]))?,
            (Host::Cursor, Some("beforeMCPExecution")) => {
                tools::translate(host, &format!("MCP:{}", name()?), arguments(&payload)?)?
            }
            _ => return Err(BadInput::Other("the hook is set up for an event that does not precede a tool call")),
        };

        let stated = payload.optional::<PathBuf>("cwd")?.filter(|cwd| !cwd.as_os_str().is_empty());
        let roots: Vec<PathBuf> = payload.optional("workspace_roots")?.unwrap_or_default();
        let base = stated.or(roots.first().cloned());
        call.cwd = [base.clone(), call.cwd].into_iter().flatten().reduce(|base, inner| base.join(inner));
        let cwd = call.cwd.clone().unwrap_or(".".into());
        check_parents(&cwd)?;
        if matches!(host, Host::Gemini | Host::Cursor) {
            check_parents(&cwd.join(file_of(&call, &arguments(&payload).unwrap_or_default())))?;
        }
        call.project = match host {
            // Its `cwd` follows the model's `cd`, though only through the folders that the user has opened to it.
            Host::Claude => {
                std::env::var_os("CLAUDE_PROJECT_DIR").filter(|it| !it.is_empty()).map(PathBuf::from).or(base)
            }
            // Its `cwd` is the model's `workdir`, but it starts the hook in the session's own directory.
            Host::Codex => None,
            Host::Gemini => base,
            Host::Cursor => root_of(&call, &arguments(&payload).unwrap_or_default(), &roots).cloned(),
        };
        if host == Host::Cursor {
            call.other_projects = roots.iter().filter(|&root| call.project.as_ref() != Some(root)).cloned().collect();
        }
        if host == Host::Gemini && ["read_file", "write_file", "patch"].contains(&call.tool.as_str()) {
            gemini::check_paths(&name()?, &arguments(&payload)?, &cwd)?;
        }

        // A subagent stays in its parent's session, so that it cannot ask again for what was denied there.
        if let Some(id) = payload.text("agent_id") {
            let kind = payload.text("agent_type").map(|kind| format!(" ({kind})")).unwrap_or_default();
            call.reason = Some(format!("From subagent {id}{kind}. {}", call.reason.unwrap_or_default()).trim().into());
        }
        Ok(Self {
            conversation: payload.text("conversation_id").or(payload.text("session_id")).unwrap_or_default(),
            input: arguments(&payload).unwrap_or_default(),
            turn: match host {
                Host::Codex => payload.text("turn_id"),
                Host::Claude => payload.text("prompt_id").or(payload.text("session_id")),
                _ => None,
            },
            // Codex states this mode for every `codex exec`, so there it is not the user's choice.
            switched_off: host == Host::Claude
                && payload.text("permission_mode").as_deref() == Some("bypassPermissions"),
            is_for_the_user: ["claude.AskUserQuestion", "claude.ExitPlanMode"].contains(&call.tool.as_str()),
            call,
        })
    }
}

/// A host may undo `..` before it follows a link, as Node does, or after, as the kernel does.
fn check_parents(path: &Path) -> Result<(), BadInput> {
    let path = std::path::absolute(path).map_err(|_| BadInput::Other("its working directory cannot be found"))?;
    let mut normalized = PathBuf::new();
    for component in path.components() {
        if component != Component::ParentDir {
            normalized.push(component);
        } else if normalized.is_symlink() {
            return Err(BadInput::Other("a path in it has `..` after a symbolic link; give the plain, full path"));
        } else {
            normalized.pop();
        }
    }
    Ok(())
}

/// Empty if the call names no file.
fn file_of(call: &ToolCall, input: &Object) -> String {
    // An edit or a deletion has become a patch, so only the input still names its file.
    let patched = input.text("file_path").or(input.text("path")).filter(|_| call.tool == "patch");
    patched.or(call.args.text("path")).unwrap_or_default()
}

/// Of the folders that are open in Cursor, the one that the call is about, or else the first.
fn root_of<'a>(call: &ToolCall, input: &Object, roots: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let written = call.cwd.clone().unwrap_or_default().join(file_of(call, input));
    let mut normalized = PathBuf::new();
    for component in written.components() {
        if component == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    roots.iter().find(|root| normalized.starts_with(root)).or(roots.first())
}

/// Cursor sends an MCP tool's arguments as JSON inside a string.
fn arguments(payload: &Object) -> Result<Object, BadInput> {
    match payload.text("tool_input") {
        Some(json) => Object::parse(json.as_bytes()),
        None if payload.raw("tool_input").is_some() => payload.object("tool_input"),
        None => Err(BadInput::Field("tool_input")),
    }
}
