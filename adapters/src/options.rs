use std::path::PathBuf;

use countersign_client::{Action, Ask, Context};

use crate::switch;
use crate::tool_call::ToolCall;

/// The operator's options for every request that an adapter makes.
#[derive(Clone, Debug)]
pub struct RequestOptions {
    pub context: Context,
    /// Overrides the host's conversation id, so that a later run of a job can rejoin a request.
    pub session: Option<String>,
    pub reply_to: Option<String>,
    /// Overrides the project that the host names.
    pub project: Option<PathBuf>,
}

impl RequestOptions {
    /// `switched_off` says that the user has switched the host's own approvals off.
    pub(crate) fn ask(&self, call: &ToolCall, conversation: &str, switched_off: bool) -> Ask {
        self.ask_for(self.action(call), call, conversation, switched_off)
    }

    pub(crate) fn action(&self, call: &ToolCall) -> Action {
        Action::tool(&call.tool, &call.args)
            .in_project(self.project.clone().or(call.project.clone()).unwrap_or(".".into()))
            .beside_projects(if self.project.is_some() { Vec::new() } else { call.other_projects.clone() })
            .in_directory(call.cwd.clone().unwrap_or(".".into()))
    }

    pub(crate) fn ask_for(&self, action: Action, call: &ToolCall, conversation: &str, switched_off: bool) -> Ask {
        Ask::new(action)
            .with_receipt(false)
            .context(self.context)
            .session(self.session.as_deref().unwrap_or(conversation))
            .reply_to(self.reply_to.clone().unwrap_or_default())
            .reason(call.reason.clone().unwrap_or_default())
            .read_only_hint(call.is_read_only)
            .wishes_bypass(switched_off || switch::is_set_in_environment())
    }
}
