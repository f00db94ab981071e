//! Reading `[people]`, and the ServiceAccounts and claims that make a caller an agent.

use super::value::Value;
use super::{File, Mistake};
use crate::workload::ClaimPatterns;

const PLATFORMS: [&str; 4] = ["slack", "telegram", "feishu", "discord"];
/// Issuers that sign tokens for anyone who asks, each with the claims that say whose a token is.
const PUBLIC_ISSUERS: [(&str, &[&str]); 2] = [
    (
        "https://token.actions.githubusercontent.com",
        &["repository", "repository_id", "repository_owner", "repository_owner_id", "sub", "workflow_ref"],
    ),
    ("https://gitlab.com", &["project_path", "project_id", "namespace_path", "namespace_id", "sub"]),
];

#[derive(Debug, Default)]
pub(crate) struct Person {
    pub groups: Vec<String>,
    pub accounts: Vec<(String, String)>,
    /// The file says which addresses are theirs, which may be none.
    pub has_stated_email: bool,
}

impl File {
    pub(super) fn read_person(&mut self, key: &str, value: Value) -> Result<(), Mistake> {
        let (name, mut table) = (value.person(key)?, value.table()?);
        let groups = table.get("groups", Value::people)?.unwrap_or_default();
        let mut person = Person { groups, ..Person::default() };
        for platform in PLATFORMS {
            for id in table.take(platform).map(Value::items).unwrap_or_default() {
                let account = (platform.to_owned(), id.id()?);
                if let Some((other, _)) = self.people.iter().find(|(_, other)| other.accounts.contains(&account)) {
                    let cause = format!("this {platform} account is also {other}'s");
                    return Err(id.mistake(cause).help("give it one owner"));
                }
                person.accounts.push(account);
            }
        }
        let emails = table.get("email", |value| value.each(email))?;
        person.has_stated_email = emails.is_some() || name.contains('@');
        let mut emails = emails.unwrap_or_default();
        emails.extend(name.contains('@').then(|| name.clone()));
        for email in emails {
            if let Some(other) = self.emails.insert(email.clone(), name.clone()).filter(|other| *other != name) {
                return Err(value.mistake(format!("{email} is also {other}'s")).help("give it one owner"));
            }
        }
        table.finish()?;
        match self.people.insert(name, person) {
            Some(_) => Err(value.mistake(format!("`{key}` is declared twice"))),
            None => Ok(()),
        }
    }

    pub(super) fn read_service_account(&mut self, agent: &str, value: Value) -> Result<(), Mistake> {
        let account = value.text()?.to_ascii_lowercase();
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        require_one_agent(agent, value)?;
        if !account.split_once('/').is_some_and(|(namespace, name)| is_name(namespace) && is_name(name)) {
            return Err(value.mistake("a ServiceAccount is NAMESPACE/NAME").help(r#"write it like "shop/deployer""#));
        }
        match self.service_accounts.insert(account, agent.to_owned()).filter(|other| other != agent) {
            Some(other) => {
                Err(value.mistake(format!("this ServiceAccount is also {other}'s")).help("give it one agent"))
            }
            None => Ok(()),
        }
    }

    pub(super) fn read_claims(&mut self, agent: &str, value: Value) -> Result<(), Mistake> {
        require_one_agent(agent, value)?;
        let pattern = |value: Value| value.as_bool().map_or_else(|| value.id(), |flag| Ok(flag.to_string()));
        let patterns = value.entries()?.into_iter().map(|(claim, value)| Ok((claim.to_owned(), pattern(value)?)));
        let patterns: ClaimPatterns = patterns.collect::<Result<_, Mistake>>()?;
        let Some(issuer) = patterns.get("iss").filter(|issuer| !issuer.contains(['*', '?'])) else {
            return Err(value.mistake("`claims` must name one issuer").help(r#"add iss = "https://…""#));
        };
        let of_owner = PUBLIC_ISSUERS.iter().find(|(public, _)| public == issuer).map(|(_, claims)| *claims);
        let narrows = |(claim, pattern): (&String, &String)| match of_owner {
            // What comes before the first slash is the owner.
            Some(claims) => {
                claims.contains(&claim.as_str()) && !pattern.split('/').take(1).any(|owner| owner.contains(['*', '?']))
            }
            None => !["iss", "aud"].contains(&claim.as_str()) && pattern.contains(|c| c != '*' && c != '?'),
        };
        if !patterns.iter().any(narrows) {
            let help = format!("say whose it must be, with {}", of_owner.unwrap_or(&["sub"]).join(" or "));
            return Err(value.mistake("a stranger's token from this issuer could have these claims").help(help));
        }
        self.claims.push((agent.to_owned(), patterns));
        Ok(())
    }
}

fn email(value: Value) -> Result<String, Mistake> {
    let address = value.person(&value.text()?)?;
    match address.contains('@') {
        true => Ok(address),
        false => Err(value.mistake("this is not an e-mail address").help(r#"write it like "ana@example.com""#)),
    }
}

fn require_one_agent(agent: &str, value: Value) -> Result<(), Mistake> {
    match agent.contains(['*', '?']) {
        true => Err(value.mistake("a token stands for one agent, not a pattern").help("give it a table of its own")),
        false => Ok(()),
    }
}
