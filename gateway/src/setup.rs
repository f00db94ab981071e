//! Connecting a platform: check the bot, learn who is setting it up, save that, and post a test card.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use countersign_client::CancellationToken;
use countersign_client::v1::Scope;
use secrecy::{ExposeSecret, SecretString};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use crate::card::{TEST_ID, buttons};
use crate::dispatch::{Dispatcher, Input};
use crate::error::{SendError, SettingsError};
use crate::message::Message;
use crate::platform::{Destination, Platform};
use crate::secrets::from_environment;
use crate::settings::{FILE_NAME, Settings, parse_error, write_private};
use crate::tasks::Tasks;
use crate::{listener, retry};

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("the platform refuses: {0}")]
    Refused(String),
    #[error("the platform cannot be reached: {0}")]
    Unreachable(String),
    #[error("`{0}` in the policy is not what it should be; put that right, and run this again")]
    Policy(&'static str),
}

impl From<SendError> for SetupError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Refused(cause) => Self::Refused(cause),
            error => Self::Unreachable(error.to_string()),
        }
    }
}

/// The settings that a platform's bot needs, each with its prompt. All but an id are secret.
pub fn questions(platform: &str) -> &'static [(&'static str, &'static str)] {
    match platform {
        "slack" => &[("bot_token", "Bot token (xoxb-...)"), ("app_token", "App-level token (xapp-...)")],
        "feishu" => &[("app_id", "App ID (cli_...)"), ("app_secret", "App secret")],
        _ => &[("bot_token", "Bot token")],
    }
}

/// Who sent the code, and from where.
pub struct Contact {
    pub account: String,
    pub chat: String,
}

/// Nothing is written until it is [saved](Self::save).
pub struct Draft {
    platform: &'static str,
    home: PathBuf,
    document: DocumentMut,
    typed: Vec<(&'static str, SecretString)>,
}

impl Draft {
    /// Keeps whatever else the home's settings hold.
    pub fn new(home: &Path, platform: &'static str, api_url: Option<&str>) -> Result<Self, SetupError> {
        let path = home.join(FILE_NAME);
        let document = parse(&path, &read_or(&path, "")?)?;
        let mut draft = Self { platform, home: home.into(), document, typed: Vec::new() };
        let own = draft.platform_table()?;
        if let Some(url) = api_url {
            own.insert("api_url", toml_edit::value(url));
        }
        Ok(draft)
    }

    /// What the environment holds for one of the [`questions`].
    pub fn preset(&self, setting: &str) -> Option<SecretString> {
        from_environment(&format!("{}.{setting}", self.platform))
    }

    pub fn set(&mut self, setting: &'static str, answer: SecretString) -> Result<(), SetupError> {
        if setting.ends_with("_id") {
            self.platform_table()?.insert(setting, toml_edit::value(answer.expose_secret()));
        } else {
            let file = self.file_name(setting);
            self.platform_table()?.insert(&format!("{setting}_file"), toml_edit::value(file));
            self.typed.push((setting, answer));
        }
        Ok(())
    }

    pub fn bot(&self) -> Result<Bot, SetupError> {
        let mut settings = Settings::parse(&self.home.join(FILE_NAME), &self.document.to_string())?;
        let given = self.typed.iter().map(|(setting, secret)| (format!("{}.{setting}", self.platform), secret.clone()));
        settings.secrets.given = given.collect();
        let found = settings.platforms()?.remove(self.platform);
        let platform = found.ok_or_else(|| SettingsError::Invalid(format!("`{}` is not a platform", self.platform)))?;
        Ok(Bot { name: self.platform, platform })
    }

    pub fn save(&self) -> Result<PathBuf, SetupError> {
        for (setting, secret) in &self.typed {
            write_private(&self.home.join(self.file_name(setting)), &format!("{}\n", secret.expose_secret()))?;
        }
        let path = self.home.join(FILE_NAME);
        write_private(&path, &self.document.to_string())?;
        Ok(path)
    }

    fn file_name(&self, setting: &str) -> String {
        format!("{}.{setting}", self.platform)
    }

    fn platform_table(&mut self) -> Result<&mut dyn TableLike, SettingsError> {
        let platform = self.platform;
        table(self.document.as_table_mut(), platform)
            .ok_or_else(|| SettingsError::Invalid(format!("`{platform}` must be a table")))
    }
}

pub struct Bot {
    name: &'static str,
    platform: Arc<dyn Platform>,
}

impl Bot {
    /// Returns the bot's name, if the platform accepts its credentials.
    pub async fn check(&self) -> Result<String, SetupError> {
        Ok(retry::send(|| self.platform.check()).await?)
    }

    /// Listens until a message to the bot holds `code`.
    pub async fn wait_for(&self, code: &str) -> Result<Contact, SetupError> {
        let stopping = CancellationToken::new();
        let _ends_the_tasks = stopping.clone().drop_guard();
        let (dispatcher, mut incoming) = Dispatcher::new(Tasks { stopping });
        let mut listening = std::pin::pin!(listener::listen(self.name, &*self.platform, &dispatcher));
        let has_code = |text: &str| text.split_whitespace().any(|word| word == code);
        loop {
            tokio::select! {
                refusal = &mut listening => return Err(SetupError::Refused(refusal)),
                Some((inbound, _)) = incoming.recv() => {
                    if matches!(&inbound.input, Input::Text { text, .. } if has_code(text)) {
                        return Ok(Contact { account: inbound.from.id, chat: inbound.chat });
                    }
                }
            }
        }
    }

    pub async fn post_test_card(&self, contact: &Contact) -> Result<(), SetupError> {
        let card = Message {
            block: "Press a button. This card permits nothing.".into(),
            buttons: buttons(TEST_ID, [Scope::Once].into_iter(), false),
            ..Message::new("A test card from Countersign")
        };
        let destination = Destination::Chat(contact.chat.clone());
        Ok(retry::send(|| self.platform.post(&destination, &card)).await.map(drop)?)
    }
}

/// Too long to guess in the minutes that it is good for.
pub fn new_code() -> String {
    format!("{:05}-{:05}", rand::random_range(0..100_000), rand::random_range(0..100_000))
}

/// The policy at `path`, or else `starter`, with the contact as an approver whose chat gets cards. Comments stay.
pub fn enrol(
    path: &Path,
    starter: &str,
    person: &str,
    platform: &str,
    contact: &Contact,
) -> Result<String, SetupError> {
    let text = read_or(path, starter)?;
    let mut policy = parse(path, &text)?;
    // Add the table after any trailing comments. They are often example settings, which would land in it if uncommented.
    if policy.get("people").is_none_or(|people| people.is_table() && people.get(person).is_none()) {
        policy = parse(path, &format!("{text}\n[people.{person}]\n"))?;
    }
    let top = policy.as_table_mut();
    if !top.contains_key("approvers") {
        add(top, "approvers", "admin");
    }
    add(top, "approvers", person).ok_or(SetupError::Policy("approvers"))?;
    add(top, "notify", &format!("{platform}:{}", contact.chat)).ok_or(SetupError::Policy("notify"))?;
    let own = table(top, "people").and_then(|people| table(people, person));
    own.and_then(|own| add(own, platform, &contact.account)).ok_or(SetupError::Policy("people"))?;
    Ok(policy.to_string())
}

fn table<'a>(parent: &'a mut dyn TableLike, key: &str) -> Option<&'a mut dyn TableLike> {
    parent.entry(key).or_insert(Item::Table(Table::new())).as_table_like_mut()
}

/// Adds to a list, which may so far be missing or a single value.
fn add(table: &mut dyn TableLike, key: &str, text: &str) -> Option<()> {
    let value = table.entry(key).or_insert(toml_edit::value(Array::new())).as_value_mut()?;
    if !value.is_array() {
        *value = Value::Array(Array::from_iter([value.clone().decorated("", "")]));
    }
    let list = value.as_array_mut()?;
    if !list
        .iter()
        .any(|item| item.as_str() == Some(text) || item.as_integer().is_some_and(|id| id.to_string() == text))
    {
        list.push(text);
    }
    Some(())
}

fn read_or(path: &Path, missing: &str) -> Result<String, SettingsError> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(missing.into()),
        text => text.map_err(|error| SettingsError::Read(path.into(), error)),
    }
}

fn parse(path: &Path, text: &str) -> Result<DocumentMut, SettingsError> {
    text.parse().map_err(|error: toml_edit::TomlError| parse_error(path, text, error.span(), error.message()))
}
