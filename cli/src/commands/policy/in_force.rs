//! Finds the policy that would judge an action now.

use countersign_client::v1::{self, Role};
use countersign_client::{Config, rpc};
use countersign_policy::{Policy, STARTER};

use crate::output::note;
use crate::{Exit, Failure, Global};

pub struct InForce {
    pub policy: Policy,
    pub text: String,
    /// `None` unless a broker gave it.
    pub generation: Option<u64>,
}

/// The broker's, if this token may read it. Else the file that the home's own broker follows, or would start with.
pub async fn in_force(global: &Global) -> Result<InForce, Failure> {
    let restore = |text: String, generation| {
        let policy = Policy::restore("the policy in force", &text)
            .map_err(|error| Failure::new(Exit::BAD_CONFIGURATION, error))?;
        Ok(InForce { policy, text, generation })
    };
    let home = global.home()?;
    let file = home.path().join("policy.toml");
    if let Ok(client) = global.person_or_asker()
        && let Ok(caller) = client.call_once(client.approvals().who_am_i(v1::WhoAmIRequest {})).await
    {
        if matches!(caller.role(), Role::Admin | Role::Auditor) {
            let found = rpc!(client, admin.get_policy, v1::GetPolicyRequest::default()).await?;
            return restore(found.text, Some(found.generation));
        }
        if !file.exists() || client.url().trim_end_matches('/') != Config::own_url(&home)?.trim_end_matches('/') {
            let message =
                "only an admin or an auditor may read this broker's policy; use such a token, or name a policy file";
            return Err(Failure::new(Exit::BAD_CONFIGURATION, message));
        }
    }
    if countersign_broker::maintenance::was_clustered(home.path()) {
        let message = "a cluster's policy.toml may not be the policy in force; use an admin's or an auditor's token, or name a policy file";
        return Err(Failure::new(Exit::BAD_CONFIGURATION, message));
    }
    if !file.exists() {
        note("countersign: no broker answers and the home has no policy.toml, so this is the starter policy");
        return restore(STARTER.to_owned(), None);
    }
    let (policy, text) = super::load(&file)?;
    Ok(InForce { policy, text, generation: None })
}
