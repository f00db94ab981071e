use std::io::{self, Read};
use std::path::PathBuf;

use countersign_client::{InvalidReceipt, Keys, verify};
use countersign_policy::Shown;
use serde_json::json;

use super::ask::read_args;
use crate::output::{note, print};
use crate::{Exit, Failure, Global, Outcome};

/// More than any receipt or set of keys.
const INPUT_BYTES_MAX: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Receipt {
    /// Read a receipt from standard input, and exit with 0 if it permits this action, or with 77
    Verify {
        #[arg(long, value_name = "T")]
        tool: String,
        /// The arguments that are about to be acted on: a JSON object, or @FILE
        #[arg(long, value_name = "JSON")]
        args: String,
        /// A copy of the broker's keys. With it, no broker and no token are needed [default: ask the broker]
        #[arg(long, value_name = "FILE", env = "COUNTERSIGN_RECEIPT_KEYS")]
        keys: Option<PathBuf>,
    },
    /// Print the broker's public keys, as /.well-known/jwks.json has them
    Keys,
}

impl Receipt {
    pub async fn execute(self, global: &Global) -> Outcome {
        let Self::Verify { tool, args, keys } = self else {
            print(json!(global.person_or_asker()?.receipt_keys().await?))?;
            return Ok(Exit::OK);
        };
        if args == "@-" {
            return Err(Failure::new(
                Exit::BAD_INPUT,
                "standard input is for the receipt; give the arguments as @FILE",
            ));
        }
        let keys = match keys {
            Some(file) => read_keys(&file).map_err(|cause| {
                Failure::new(Exit::BAD_CONFIGURATION, format_args!("{} holds no set of keys: {cause}", file.display()))
            })?,
            None => global.person_or_asker()?.receipt_keys().await?,
        };
        let receipt = io::read_to_string(io::stdin().take(INPUT_BYTES_MAX)).unwrap_or_default();
        match verify(receipt.trim_start_matches('\u{feff}'), &tool, &read_args(args)?, &keys) {
            Ok(receipt) if global.json => print(json!({ "valid": true, "receipt": receipt }))?,
            Ok(receipt) => {
                let by = if receipt.voters.is_empty() { &receipt.rules } else { &receipt.voters }.join(", ");
                let line = format!("{} permits {} to do this ({}: {by})", receipt.id, receipt.agent, receipt.basis);
                print(Shown::line(&line))?;
            }
            Err(error @ InvalidReceipt::BadArguments(_)) => return Err(Failure::new(Exit::BAD_INPUT, error)),
            Err(error) => {
                note(format_args!("countersign: {error}"));
                if global.json {
                    print(json!({ "valid": false, "message": error.to_string() }))?;
                }
                return Ok(Exit::REFUSED);
            }
        }
        Ok(Exit::OK)
    }
}

fn read_keys(file: &std::path::Path) -> io::Result<Keys> {
    Ok(io::read_to_string(std::fs::File::open(file)?.take(INPUT_BYTES_MAX))?.parse()?)
}
