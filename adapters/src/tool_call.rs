use std::path::PathBuf;

use crate::object::Object;

/// A host's tool call, in the names that policy knows.
#[derive(Clone, Debug)]
pub struct ToolCall {
    pub tool: String,
    pub args: Object,
    /// The folder that the user opened in the host. A model cannot choose it. If `None`, the adapter's own directory.
    pub project: Option<PathBuf>,
    /// The other folders that are open in the host.
    pub other_projects: Vec<PathBuf>,
    /// The adapter's own directory if the host names none.
    pub cwd: Option<PathBuf>,
    /// The model's explanation. It is kept out of `args`, so that a retry in other words rejoins the request.
    pub reason: Option<String>,
    /// The tool's server says that it changes nothing.
    pub is_read_only: bool,
}

impl ToolCall {
    pub fn new(tool: impl Into<String>, args: Object) -> Self {
        Self {
            tool: tool.into(),
            args,
            project: None,
            other_projects: Vec::new(),
            cwd: None,
            reason: None,
            is_read_only: false,
        }
    }

    pub fn mcp(server: &str, tool: &str, args: Object) -> Self {
        Self::new(format!("mcp.{server}.{tool}"), args)
    }
}
