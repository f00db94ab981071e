//! A platform's secrets, from the environment or from files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use countersign_client::read_secret;
use secrecy::{ExposeSecret, SecretString};

use crate::error::SettingsError;

#[derive(Clone, Default)]
pub struct Secrets {
    /// What file names are relative to.
    pub folder: PathBuf,
    /// Typed into `setup` and not yet saved, by name.
    pub given: BTreeMap<String, SecretString>,
}

impl Secrets {
    /// For the `name` `slack.bot_token`, reads `$COUNTERSIGN_SLACK_BOT_TOKEN`, or else `file`.
    pub fn find(&self, name: &str, file: Option<&PathBuf>) -> Result<Option<SecretString>, SettingsError> {
        let stated = self.given.get(name).cloned().or_else(|| from_environment(name));
        let secret = match (stated, file) {
            (Some(secret), _) => secret,
            (None, None) => return Ok(None),
            // The message leaves out the file's name, which is where a token gets pasted by mistake.
            (None, Some(file)) => read_secret(&self.folder.join(file))
                .map_err(|error| SettingsError::Invalid(format!("cannot read `{name}_file`: {}", error.cause)))?,
        };
        let text = secret.expose_secret();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(SettingsError::Invalid(format!("`{name}` must be one word of plain ASCII")));
        }
        Ok(Some(secret))
    }

    pub fn require(&self, name: &str, file: Option<&PathBuf>) -> Result<SecretString, SettingsError> {
        self.find(name, file)?
            .ok_or_else(|| SettingsError::Invalid(format!("set `{name}_file` or ${}", variable(name))))
    }
}

pub fn from_environment(name: &str) -> Option<SecretString> {
    let value = std::env::var(variable(name)).ok()?;
    Some(value.trim()).filter(|value| !value.is_empty()).map(Into::into)
}

fn variable(name: &str) -> String {
    format!("COUNTERSIGN_{}", name.replace(['.', '-'], "_").to_ascii_uppercase())
}
