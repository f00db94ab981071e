use countersign_client::{rpc, v1};
use serde_json::json;

use crate::global::time_to_settle;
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
        rpc!(client, admin.freeze, freeze, time_to_settle()).await?;
        global.finish(
            &json!({ "frozen": true }),
            "Frozen. Every request and claim is refused until `countersign unfreeze`.",
        )
    }
}

pub async fn unfreeze(global: &Global) -> Outcome {
    let client = global.person()?;
    rpc!(client, admin.unfreeze, v1::UnfreezeRequest {}).await?;
    global.finish(&json!({ "frozen": false }), "Unfrozen.")
}
