use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use console::Term;
use countersign_gateway::setup::{self, Draft, SetupError};
use countersign_gateway::write_private;
use countersign_policy::{Policy, STARTER, Shown};
use secrecy::SecretString;
use serde_json::json;

use crate::output::note;
use crate::{Exit, Failure, Global, Outcome};

#[derive(clap::Args)]
pub struct Setup {
    #[arg(value_parser = PossibleValuesParser::new(["slack", "telegram", "feishu", "lark", "discord"]), ignore_case = true)]
    platform: String,
    /// Your name in the policy
    #[arg(long, value_name = "NAME", default_value = "admin", value_parser = name)]
    person: String,
    /// Where the platform's API is, if not in its usual place
    #[arg(long, value_name = "URL")]
    api_url: Option<String>,
    /// How long to wait for the code
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Setup {
    pub async fn execute(self, global: &Global) -> Outcome {
        let (platform, usual_url, how) = match self.platform.to_ascii_lowercase().as_str() {
            "slack" => ("slack", None, "directly, or after its @name in a channel that it is in"),
            "telegram" => ("telegram", None, "directly, or as `/start@BOT CODE` in a group or topic that it is in"),
            "discord" => ("discord", None, "directly, or after its @name in a channel"),
            word => {
                let url = (word == "lark").then_some("https://open.larksuite.com");
                ("feishu", url, "directly, or after its @name in a group that it is in")
            }
        };
        let home = global.home()?;
        let policy_file = countersign_broker::Settings::find(home.path())?.policy_file;
        let policy_file = policy_file.unwrap_or_else(|| home.path().join("policy.toml"));

        note(
            "Give Countersign a bot of its own. An agent that has this bot's token could forge cards and take clicks.\n",
        );
        let mut draft = Draft::new(home.path(), platform, self.api_url.as_deref().or(usual_url))?;
        for (setting, question) in setup::questions(platform) {
            draft.set(setting, draft.preset(setting).map_or_else(|| ask(question), Ok)?)?;
        }
        let bot = draft.bot()?;
        let (bot_name, code) = (Shown::line(&bot.check().await?), setup::new_code());
        note(format_args!("Send this code to {bot_name}, {how}.\nCards will go to that chat.\n\n    {code}\n"));
        let late = |_| Failure::new(Exit::UNDECIDED, "the code did not come in time, and nothing was saved");
        let contact = tokio::time::timeout(self.timeout, bot.wait_for(&code)).await.map_err(late)??;

        let policy = setup::enrol(&policy_file, STARTER, &self.person, platform, &contact)?;
        Policy::parse(&policy_file.to_string_lossy(), &policy)
            .map_err(|error| Failure::new(Exit::BAD_CONFIGURATION, format!("nothing was saved: {error}")))?;
        let settings_file = draft.save()?;
        write_private(&policy_file, &policy)?;
        bot.post_test_card(&contact).await?;

        let (person, account, target) = (self.person, contact.account, format!("{platform}:{}", contact.chat));
        let (settings, policy) = (settings_file.display().to_string(), policy_file.display().to_string());
        global.finish(
            &json!({ "person": person, "account": account, "target": target, "settings": settings, "policy": policy }),
            format_args!(
                "{account} now votes as {person}, and cards go to {target}.\n\n  \
                 Settings  {settings}\n  \
                 Policy    {policy}\n\n\
                 With `countersign serve` running, press a button on the test card. Then try\n\n  \
                 countersign run -- touch done.txt"
            ),
        )
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    countersign_client::is_name(text).then(|| text.to_owned()).ok_or("a name must match [a-z0-9_-]+")
}

/// Not an argument, which other users could read in the list of processes.
fn ask(question: &str) -> Result<SecretString, Failure> {
    let line = if io::stdin().is_terminal() {
        Term::stderr().write_str(&format!("{question}: "))?;
        Term::stderr().read_secure_line()?
    } else {
        io::stdin().lines().next().transpose()?.unwrap_or_default()
    };
    match line.trim_start_matches('\u{feff}').trim() {
        "" => Err(Failure::new(Exit::BAD_INPUT, format!("standard input has no line for: {question}"))),
        answer => Ok(answer.into()),
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        Self::new(
            if matches!(error, SetupError::Unreachable(_)) { Exit::UNREACHABLE } else { Exit::BAD_CONFIGURATION },
            error,
        )
    }
}
