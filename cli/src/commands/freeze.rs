use countersign_client::{rpc, v1};
use serde_json::json;

use crate::global::time_to_settle;
use crate::output::text;
use crate::{Failure, Global, Outcome};

#[derive(clap::Args)]
pub struct Freeze {
    /// Why, for the other operators
    #[arg(long, value_name = "R")]
    reason: Option<String>,
    /// Freeze only the agents that you see and whose names fit, such as 'pay-*'
    #[arg(long, value_name = "PATTERN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    agent: Option<String>,
}

impl Freeze {
    pub async fn execute(self, global: &Global) -> Outcome {
        let client = global.person()?;
        let (reason, agent) = (self.reason.unwrap_or_default(), self.agent.unwrap_or_default());
        let freeze = v1::FreezeRequest { reason, agent, identity: None };
        // Unlike other commands it keeps trying where no broker is, since one that comes up would permit.
        let v1::FreezeResponse { id, agents, .. } = rpc!(client, admin.freeze, freeze, time_to_settle()).await?;
        let (which, output) = match agents.is_empty() {
            true => (String::new(), json!({ "frozen": true, "id": id })),
            false => (format!(": {}", agents.join(", ")), json!({ "frozen": true, "id": id, "agents": agents })),
        };
        global.finish(
            &output,
            format_args!(
                "Frozen{which}. What was waiting is refused, and so is every request until `countersign unfreeze {id}`."
            ),
        )
    }
}

#[derive(clap::Args)]
pub struct Unfreeze {
    /// The freeze to lift, as `freeze` and `doctor` print it. Fails if there is a newer one [default: the newest freeze of everything, else of agents]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    id: Option<u64>,
}

impl Unfreeze {
    pub async fn execute(self, global: &Global) -> Outcome {
        let client = global.person()?;
        let in_force = async || {
            let me = rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await?;
            Ok::<_, Failure>((me.frozen, [me.agent_freezes, me.freezes].concat()))
        };
        let (_, before) = in_force().await?;
        // Named, so that a retry cannot lift a freeze that came meanwhile.
        let id = self.id.or(before.last().map(|newest| newest.id)).unwrap_or_default();
        rpc!(client, admin.unfreeze, v1::UnfreezeRequest { id }).await?;
        let (frozen, after) = in_force().await?;
        let lifted = before.iter().filter(|freeze| !after.contains(freeze)).map(|freeze| ("Lifted", freeze));
        let all = lifted.chain(after.iter().map(|freeze| ("Still in force is", freeze)));
        let lines: String = all.map(|(state, freeze)| format!("\n{state} {}", text::freeze(freeze))).collect();
        global.finish(&json!({ "frozen": frozen }), format_args!("Unfrozen.{lines}"))
    }
}
