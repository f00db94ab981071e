use std::path::PathBuf;

use countersign_client::{Action, Ask, Context};

use crate::call::Call;
use crate::switch;

/// What the operator says of every request that an adapter makes.
#[derive(Clone, Debug)]
pub struct Circumstances {
    pub context: Context,
    /// In place of the host's own conversation, as a job needs for a later run to rejoin a request.
    pub session: Option<String>,
    pub reply_to: Option<String>,
    /// In place of the one that the host names.
    pub project: Option<PathBuf>,
}

impl Circumstances {
    /// `switched_off` is what the host itself shows of its approvals switch.
    pub(crate) fn ask(&self, call: &Call, conversation: &str, switched_off: bool) -> Ask {
        self.ask_for(self.action(call), call, conversation, switched_off)
    }

    pub(crate) fn action(&self, call: &Call) -> Action {
        Action::tool(&call.tool, &call.args)
            .in_project(self.project.clone().or(call.project.clone()).unwrap_or(".".into()))
            .beside_projects(if self.project.is_some() { Vec::new() } else { call.other_projects.clone() })
            .in_directory(call.cwd.clone().unwrap_or(".".into()))
    }

    pub(crate) fn ask_for(&self, action: Action, call: &Call, conversation: &str, switched_off: bool) -> Ask {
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
