//! Each host's tools in policy's names. An argument that is not known here is passed on, for the card to show.

use std::path::PathBuf;

use super::Host;
use super::table::Kind;
use crate::object::{BadInput, Object};
use crate::patch::Patch;
use crate::tool_call::ToolCall;

/// What the hosts call a tool's file or folder.
const PATHS: [&str; 4] = ["file_path", "absolute_path", "notebook_path", "dir_path"];
/// Gemini accepts these from a model, and then searches its whole folder.
const PATHS_THAT_GEMINI_IGNORES: [&str; 4] = ["path", "file_path", "absolute_path", "notebook_path"];

pub fn translate(host: Host, tool: &str, input: Object) -> Result<ToolCall, BadInput> {
    let table = host.table();
    let without = |input: Object, keys: &[String]| input.without(&Vec::from_iter(keys.iter().map(String::as_str)));
    let input = without(input, &table.harmless);
    if let Some((server, tool)) = mcp_names(host, tool) {
        return Ok(ToolCall::mcp(server, tool, input));
    }
    // The prefix keeps a host's own `shell` or `patch` from being read as policy's.
    let untranslated = |input| Ok(ToolCall::new(format!("{}.{tool}", host.name()), input));
    let Some(known) = table.tools.get(tool) else {
        return if tool.is_empty() { Err(BadInput::Field("tool_name")) } else { untranslated(input) };
    };
    // Claude's `Monitor` can watch a socket instead.
    if tool == "Monitor" && input.raw("command").is_none() {
        return untranslated(input);
    }
    let reason = input.text("description");
    let input = without(input, &known.harmless);
    match known.kind {
        Kind::Shell => Ok(ToolCall { reason, ..shell(input, &known.directory)? }),
        Kind::Search | Kind::Glob
            if host == Host::Gemini && PATHS_THAT_GEMINI_IGNORES.iter().any(|key| input.raw(key).is_some()) =>
        {
            Err(BadInput::Other("its folder must be named with `dir_path`"))
        }
        Kind::Read => file("read_file", input),
        Kind::Write => file("write_file", input.renamed(&["contents", "new_source"], "content")),
        Kind::Edit => edit(input),
        Kind::Delete => delete(input),
        Kind::Patch => {
            // Codex drops the last line break when it asks about the same patch again.
            let patch: String = input.require("command")?;
            Ok(ToolCall::new("patch", input.without(&["command"]).with("patch", patch.trim_end())))
        }
        Kind::Search => Ok(folder(input.with("recursive", true))),
        Kind::Glob if !stays_in_its_folder(&input) => untranslated(input),
        Kind::List | Kind::Glob => Ok(folder(input)),
        Kind::Fetch => Ok(ToolCall::new("http", input.with("method", "GET"))),
    }
}

fn mcp_names(host: Host, tool: &str) -> Option<(&str, &str)> {
    match host {
        Host::Claude | Host::Codex => tool.strip_prefix("mcp__")?.split_once("__"),
        Host::Gemini => tool.strip_prefix("mcp_")?.split_once('_'),
        // Cursor does not say which server it is.
        Host::Cursor => Some(("cursor", tool.strip_prefix("MCP:")?)),
    }
}

fn shell(input: Object, directory_keys: &'static [String]) -> Result<ToolCall, BadInput> {
    let directory_keys = Vec::from_iter(directory_keys.iter().map(String::as_str));
    input.require::<String>("command")?;
    let mut directories = Vec::new();
    for &key in &directory_keys {
        directories.extend(input.optional::<PathBuf>(key)?.filter(|directory| !directory.as_os_str().is_empty()));
    }
    directories.dedup();
    if directories.len() > 1 {
        return Err(BadInput::Other("it names two working directories"));
    }
    // A host may or may not expand it.
    if directories.iter().any(|directory| directory.to_string_lossy().starts_with('~')) {
        return Err(BadInput::Other("its working directory starts with `~`; give the plain, full path"));
    }
    let mut args = input.without(&directory_keys);
    if args.get("dangerouslyDisableSandbox") == Some(false) {
        args = args.without(&["dangerouslyDisableSandbox"]);
    }
    let args = args.renamed(&["is_background"], "run_in_background");
    Ok(ToolCall { cwd: directories.pop(), ..ToolCall::new("shell", args) })
}

fn file(tool: &str, input: Object) -> Result<ToolCall, BadInput> {
    let args = input.renamed(&PATHS, "path");
    args.require::<String>("path")?;
    Ok(ToolCall::new(tool, args))
}

fn folder(input: Object) -> ToolCall {
    let args = input.renamed(&PATHS, "path");
    let is_named = args.raw("path").is_some_and(|path| path.get() != r#""""#);
    ToolCall::new("read_file", if is_named { args } else { args.without(&["path"]).with("path", ".") })
}

fn stays_in_its_folder(input: &Object) -> bool {
    input.text("pattern").is_some_and(|pattern| {
        !pattern.contains("..") && !pattern.split(['{', ',']).any(|start| start.starts_with(['/', '~']))
    })
}

fn edit(input: Object) -> Result<ToolCall, BadInput> {
    let mut patch = Patch::default();
    patch.update(&input.require::<String>("file_path")?, None)?;
    let edits = input.optional::<Vec<Object>>("edits")?;
    if edits.is_some() && input.raw("old_string").is_some() {
        return Err(BadInput::Other("it has both `edits` and `old_string`, and only one of them would be applied"));
    }
    for edit in edits.as_deref().unwrap_or(std::slice::from_ref(&input)) {
        patch.replace(&edit.require::<String>("old_string")?, &edit.require::<String>("new_string")?);
    }
    let reason = input.text("instruction");
    let mut args = input.without(&["file_path", "old_string", "new_string", "instruction"]);
    // The diff cannot say that an edit is made everywhere.
    if !edits.iter().flatten().any(|edit| edit.get("replace_all") == Some(true)) {
        args = args.without(&["edits"]);
    }
    Ok(ToolCall { reason, ..ToolCall::new("patch", args.with("patch", patch.finish())) })
}

fn delete(input: Object) -> Result<ToolCall, BadInput> {
    let mut patch = Patch::default();
    let key = if input.raw("file_path").is_some() { "file_path" } else { "path" };
    patch.delete(&input.require::<String>(key)?)?;
    Ok(ToolCall::new("patch", input.without(&[key]).with("patch", patch.finish())))
}
