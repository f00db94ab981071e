//! Gemini corrects a model's paths after the hook has run, so policy would judge one file and Gemini touch another.

use std::path::Path;

use crate::object::{BadInput, Object};

pub fn check_paths(tool: &str, input: &Object, cwd: &Path) -> Result<(), BadInput> {
    for path in ["file_path", "dir_path"].into_iter().filter_map(|key| input.text(key)) {
        let is_escaped = path
            .as_bytes()
            .windows(3)
            .any(|it| matches!(it, [b'%', digits @ ..] if digits.iter().all(u8::is_ascii_hexdigit)));
        if is_escaped || path.starts_with('@') || path.starts_with("file://") {
            return Err(BadInput::Other(
                "its path is a URL, starts with `@` or has a `%` escape; give the plain, full path",
            ));
        }
        if input.raw("file_path").is_some() && Path::new(&path).is_relative() && is_in_an_editor() {
            return Err(BadInput::Other("in an editor, a relative path follows the open file; give the full path"));
        }
        // Gemini would search the workspace for a file of that name.
        if tool == "replace" && Path::new(&path).is_relative() && !cwd.join(&path).exists() {
            return Err(BadInput::Other("no file is at its relative path; give the full path"));
        }
    }
    Ok(())
}

/// The payload does not say so, but an editor's companion sets these in its terminals.
fn is_in_an_editor() -> bool {
    std::env::vars_os().any(|(name, _)| name.to_string_lossy().starts_with("GEMINI_CLI_IDE_"))
}
