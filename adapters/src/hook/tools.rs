//! Each host's tools in policy's names. An argument that is not known here is passed on, for the card to show.

use std::path::PathBuf;

use super::Host;
use crate::call::Call;
use crate::object::{BadInput, Object};
use crate::patch::Patch;

/// What the hosts call a tool's file or folder.
const PATHS: [&str; 4] = ["file_path", "absolute_path", "notebook_path", "dir_path"];
/// Gemini accepts these from a model, and then searches its whole folder.
const PATHS_THAT_GEMINI_IGNORES: [&str; 4] = ["path", "file_path", "absolute_path", "notebook_path"];

pub fn translate(host: Host, tool: &str, input: Object) -> Result<Call, BadInput> {
    use Host::{Claude, Codex, Cursor, Gemini};

    if let Some((server, tool)) = mcp_names(host, tool) {
        return Ok(Call::mcp(server, tool, input));
    }
    match (host, tool) {
        (Claude | Codex, "Bash") => shell(input, &[]),
        (Gemini, "run_shell_command") => shell(input, &["dir_path"]),
        (Cursor, "Shell") => shell(input, &["working_directory", "cwd"]),
        (Gemini, "grep_search" | "search_file_content" | "glob")
            if PATHS_THAT_GEMINI_IGNORES.iter().any(|key| input.raw(key).is_some()) =>
        {
            Err(BadInput::Other("its folder must be named with `dir_path`"))
        }
        (Claude | Cursor, "Read") | (Gemini, "read_file") | (Codex, "view_image") => file("read_file", input),
        (Claude | Cursor, "Write") | (Gemini, "write_file") => {
            file("write_file", input.renamed(&["contents"], "content"))
        }
        (Claude, "NotebookEdit") => file("write_file", input.renamed(&["new_source"], "content")),
        (Claude, "Edit" | "MultiEdit") | (Gemini, "replace") => edit(input),
        (Cursor, "Delete") => delete(input),
        (Codex, "apply_patch") => {
            // Codex drops the last line break when it asks about the same patch again.
            let patch: String = input.require("command")?;
            Ok(Call::new("patch", input.without(&["command", "description"]).with("patch", patch.trim_end())))
        }
        (Claude | Cursor, "Grep") | (Gemini, "grep_search" | "search_file_content") => {
            Ok(folder(input.with("recursive", true)))
        }
        (Claude, "LS") | (Gemini, "list_directory") => Ok(folder(input)),
        (Claude, "Glob") | (Gemini, "glob") if stays_in_its_folder(&input) => Ok(folder(input)),
        (Claude, "WebFetch") => Ok(Call::new("http", input.with("method", "GET"))),
        (_, "") => Err(BadInput::Field("tool_name")),
        // The prefix keeps a host's own `shell` or `patch` from being read as policy's.
        _ => Ok(Call::new(format!("{}.{tool}", host.name()), input)),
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

/// `directory_keys` are the host's own. It would ignore another host's, and run the command where it is.
fn shell(input: Object, directory_keys: &[&'static str]) -> Result<Call, BadInput> {
    input.require::<String>("command")?;
    let mut directories = Vec::new();
    for &key in directory_keys {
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
    let reason = input.text("description");
    let mut args = input.without(directory_keys).without(&["description", "timeout"]);
    if args.get("dangerouslyDisableSandbox") == Some(false) {
        args = args.without(&["dangerouslyDisableSandbox"]);
    }
    let args = args.renamed(&["is_background"], "run_in_background");
    Ok(Call { cwd: directories.pop(), reason, ..Call::new("shell", args) })
}

fn file(tool: &str, input: Object) -> Result<Call, BadInput> {
    let args = input.renamed(&PATHS, "path");
    args.require::<String>("path")?;
    Ok(Call::new(tool, args))
}

fn folder(input: Object) -> Call {
    let args = input.renamed(&PATHS, "path");
    let is_named = args.raw("path").is_some_and(|path| path.get() != r#""""#);
    Call::new("read_file", if is_named { args } else { args.without(&["path"]).with("path", ".") })
}

fn stays_in_its_folder(input: &Object) -> bool {
    input.text("pattern").is_some_and(|pattern| {
        !pattern.contains("..") && !pattern.split(['{', ',']).any(|start| start.starts_with(['/', '~']))
    })
}

fn edit(input: Object) -> Result<Call, BadInput> {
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
    Ok(Call { reason, ..Call::new("patch", args.with("patch", patch.finish())) })
}

fn delete(input: Object) -> Result<Call, BadInput> {
    let mut patch = Patch::default();
    let key = if input.raw("file_path").is_some() { "file_path" } else { "path" };
    patch.delete(&input.require::<String>(key)?)?;
    Ok(Call::new("patch", input.without(&[key]).with("patch", patch.finish())))
}
