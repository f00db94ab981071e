use std::time::Duration;

use countersign_client::{rpc, v1};

use crate::output::{json, text};
use crate::{Global, Outcome};

/// The agent that the first `serve` creates.
const DEFAULT_AGENT: &str = "local";

#[derive(clap::Subcommand)]
pub enum Session {
    /// Allow, for a while, whatever you could approve alone. Denying rules and the floor still hold
    Yolo {
        session: String,
        #[arg(long, value_name = "NAME", default_value = DEFAULT_AGENT)]
        agent: String,
        /// For how long, 24h at most
        #[arg(long = "for", value_name = "D", default_value = "1h", value_parser = yolo_duration)]
        duration: Duration,
        /// End it now
        #[arg(long, conflicts_with = "duration")]
        off: bool,
    },
    /// Forget the session's denials, so that the agent can ask again
    Reset {
        /// Leave it out for the requests that named no session
        session: Option<String>,
        #[arg(long, value_name = "NAME", default_value = DEFAULT_AGENT)]
        agent: String,
    },
    /// Cancel the session's open requests, and drop its grants and its yolo
    End {
        session: String,
        /// [default: local, or an agent's own name]
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
    },
}

impl Session {
    pub async fn execute(self, global: &Global) -> Outcome {
        match self {
            Self::Yolo { session, agent, duration, off } => {
                let (client, named) = (global.person()?, format!("session {session} of {agent}"));
                let yolo = rpc!(
                    client,
                    admin.set_yolo,
                    v1::SetYoloRequest { agent, session, duration: (!off).then(|| duration.into()) }
                )
                .await?;
                let state =
                    yolo.expire_time.map_or("off".into(), |_| format!("on until {}", text::time(yolo.expire_time)));
                global.finish(&json::Whole(&yolo), format_args!("Yolo is {state} for {named}."))
            }
            Self::Reset { session, agent } => {
                let client = global.person()?;
                let reset = rpc!(
                    client,
                    admin.reset_session,
                    v1::ResetSessionRequest { agent, session: session.unwrap_or_default() }
                )
                .await?;
                global.finish(&reset, format_args!("Denials forgotten: {}.", reset.denials_forgotten))
            }
            Self::End { session, agent } => {
                let client = global.person_or_asker()?;
                let me = rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await?;
                let own = matches!(me.role(), v1::Role::Agent | v1::Role::Cron).then_some(me.name);
                let agent = agent.or(own).unwrap_or(DEFAULT_AGENT.into());
                let end = rpc!(client, admin.end_session, v1::EndSessionRequest { agent, session }).await?;
                global.finish(
                    &end,
                    format_args!(
                        "Requests cancelled: {}. Grants revoked: {}.",
                        end.requests_cancelled, end.grants_revoked
                    ),
                )
            }
        }
    }
}

fn yolo_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| *duration <= Duration::from_hours(24));
    duration.ok_or("expected a duration such as 30m, and 24h at most")
}
