use countersign_client::{rpc, v1};
use serde_json::json;

use crate::global::time_to_settle;
use crate::output::text;
use crate::{Global, Outcome};

#[derive(clap::Args)]
pub struct Freeze {
    /// Why, for the other operators
    #[arg(long, value_name = "R")]
    reason: Option<String>,
}

impl Freeze {
    pub async fn execute(self, global: &Global) -> Outcome {
        let client = global.person()?;
        let freeze = v1::FreezeRequest { reason: self.reason.unwrap_or_default() };
        // Unlike other commands it keeps trying where no broker is, since one that comes up would permit.
        let id = rpc!(client, admin.freeze, freeze, time_to_settle()).await?.id;
        global.finish(
            &json!({ "frozen": true, "id": id }),
            format_args!(
                "Frozen. What was waiting is refused, and so is every request until `countersign unfreeze {id}`."
            ),
        )
    }
}

#[derive(clap::Args)]
pub struct Unfreeze {
    /// The freeze to lift, as `freeze` and `doctor` print it. Fails if there is a newer one [default: the newest]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    id: Option<u64>,
}

impl Unfreeze {
    pub async fn execute(self, global: &Global) -> Outcome {
        let client = global.person()?;
        let lifted = rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await?.freezes;
        // Named, so that a retry cannot lift a freeze that came meanwhile.
        let id = self.id.or(lifted.last().map(|newest| newest.id)).unwrap_or_default();
        rpc!(client, admin.unfreeze, v1::UnfreezeRequest { id }).await?;
        let lines: String = lifted.iter().map(|freeze| format!("\nLifted {}", text::freeze(freeze))).collect();
        global.finish(&json!({ "frozen": false }), format_args!("Unfrozen.{lines}"))
    }
}
