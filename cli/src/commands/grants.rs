use countersign_client::{Word, v1};
use serde_json::json;

use crate::global::reached;
use crate::output::{json, text};
use crate::{Global, Outcome};

#[derive(clap::Subcommand)]
pub enum Grants {
    /// List the grants in force
    List {
        /// Only this agent's
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
    },
    /// End a grant
    Revoke { id: String },
    /// Print the `always` grants as rules for policy.toml
    Export,
}

impl Grants {
    pub async fn execute(self, global: &Global) -> Outcome {
        match self {
            Self::List { agent } => list(agent.unwrap_or_default(), global).await,
            Self::Export => export(global).await,
            Self::Revoke { id } => {
                let client = reached(global.person()?).await?;
                client.call_once(client.admin().revoke_grant(v1::RevokeGrantRequest { id: id.clone() })).await?;
                global.finish(&json!({ "id": id, "revoked": true }), format_args!("Grant {id} is revoked."))
            }
        }
    }
}

async fn list(agent: String, global: &Global) -> Outcome {
    let grants = global.person_or_asker()?.grants(v1::ListGrantsRequest { agent, ..Default::default() }).await?;
    let rows = grants.iter().map(|grant| {
        let scope =
            format!("{} {}{}", grant.scope().word(), grant.session, if grant.dormant { "(dormant)" } else { "" });
        let agent = format!("{} on {}{}", grant.agent, grant.site, if grant.unattended { ", unattended" } else { "" });
        [
            grant.id.clone(),
            scope,
            text::time_left(grant.expire_time),
            agent,
            grant.voters.join(", "),
            // Those of 0.1.0 do not name their command.
            grant.reach.replacen("this same command", &format!("exactly `{}`", grant.summary), 1),
        ]
    });
    global
        .finish(&json::each(&grants), text::table(["ID", "SCOPE", "LEFT", "AGENT", "BY", "COVERS"], rows, "No grants."))
}

async fn export(global: &Global) -> Outcome {
    let grants = global.person_or_asker()?.grants(v1::ListGrantsRequest::default()).await?;
    let rule = |grant: &v1::Grant| {
        let heading = format!("# Grant {}, by {}: {}", grant.id, grant.voters.join(", "), grant.summary);
        let own = format!("[[rule]]\nname = \"grant {}\"\nagents = [\"{}\"]", grant.id, grant.agent);
        format!(
            "{heading}\n{}",
            grant.as_rule.trim_end().replacen("[[rule]]", &own, usize::from(grant.as_rule.starts_with('[')))
        )
    };
    let rules: Vec<String> =
        grants.iter().filter(|grant| grant.scope() == v1::Scope::Always && !grant.dormant).map(rule).collect();
    let text = if rules.is_empty() { "# There are no `always` grants.".to_owned() } else { rules.join("\n\n") };
    global.finish(&json!({ "policy": text }), &text)
}
