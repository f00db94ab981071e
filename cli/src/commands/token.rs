use std::time::Duration;

use countersign_client::v1::{self, Role};
use countersign_client::{Word, rpc};

use super::one_of;
use crate::global::{reached, time_to_settle};
use crate::output::{json, text};
use crate::{Exit, Failure, Global, Outcome};

#[derive(clap::Subcommand)]
pub enum Token {
    /// Make a token and print it. It cannot be shown again
    Create {
        /// The agent, person or worker, as policy names it
        name: String,
        #[arg(long, ignore_case = true, value_parser = one_of::<Role>(&["agent", "cron", "person", "gateway", "auditor", "admin"]))]
        role: Role,
        /// Bind its requests to this site
        #[arg(long)]
        site: Option<String>,
        /// Let it expire, such as after 90d
        #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
        lifetime: Option<Duration>,
    },
    /// List the tokens, without their secrets
    List,
    /// End one token by its id, or all of a name's
    Revoke { id_or_name: String },
    /// Put back into use tokens that a restore suspended
    Confirm {
        #[arg(required = true, value_name = "ID_OR_NAME")]
        ids_or_names: Vec<String>,
    },
}

impl Token {
    pub async fn execute(self, global: &Global) -> Outcome {
        let client = reached(global.person()?).await?;
        let tokens = match self {
            Self::Create { name, role, site, lifetime } => {
                let lifetime = lifetime.map(|lifetime| lifetime.max(Duration::from_millis(1)).into());
                let create =
                    v1::CreateTokenRequest { name, role: role.into(), site: site.unwrap_or_default(), lifetime };
                let v1::CreateTokenResponse { secret, token, .. } =
                    client.call_once(client.admin().create_token(create)).await?;
                return global.finish(&json::with(&token.unwrap_or_default(), "token", secret.as_str()), &secret);
            }
            Self::List => {
                let mut tokens = client.tokens(v1::ListTokensRequest::default()).await?;
                tokens.sort_by_key(|token| (token.name.clone(), token.create_time.map(|time| time.seconds)));
                tokens
            }
            Self::Revoke { id_or_name } => {
                rpc!(client, admin.revoke_token, v1::RevokeTokenRequest { id_or_name }, time_to_settle()).await?.tokens
            }
            Self::Confirm { ids_or_names } => {
                let (known, mut tokens) = (client.tokens(v1::ListTokensRequest::default()).await?, Vec::new());
                let is_known = |word: &&String| known.iter().any(|token| [&token.id, &token.name].contains(word));
                if let Some(unknown) = ids_or_names.iter().find(|word| !is_known(word)) {
                    let message = format!("no token has the id or name {unknown:?}, so none was confirmed");
                    return Err(Failure::new(Exit::BAD_INPUT, message));
                }
                for id_or_name in ids_or_names {
                    let confirm = v1::ConfirmTokenRequest { id_or_name };
                    tokens.extend(rpc!(client, admin.confirm_token, confirm, time_to_settle()).await?.tokens);
                }
                tokens
            }
        };
        let rows = tokens.iter().map(|token| {
            let (role, state) = (token.role().word(), token.state().word());
            let role = if token.from_sign_on { format!("{role}, signed on") } else { role };
            [
                token.id.clone(),
                token.name.clone(),
                role,
                state,
                token.site.clone(),
                text::time(token.create_time),
                text::time(token.last_use_time),
                text::time(token.expire_time) + if text::expires_soon(token) { " (soon)" } else { "" },
            ]
        });
        global.finish(
            &json::each(&tokens),
            text::table(["ID", "NAME", "ROLE", "STATE", "SITE", "CREATED", "LAST USED", "EXPIRES"], rows, "No tokens."),
        )
    }
}
