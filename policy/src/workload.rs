//! Which agent a trusted issuer's token stands for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{Policy, glob};

/// What a token's claims must be. `*` in a value is any text.
pub(crate) type ClaimPatterns = BTreeMap<String, String>;

impl Policy {
    /// `account` is Kubernetes' `NAMESPACE/NAME`.
    pub fn agent_of_service_account(&self, account: &str) -> Option<&str> {
        self.file.service_accounts.get(account).map(String::as_str)
    }

    /// The agents whose `claims` a verified token has.
    pub fn agents_with_claims(&self, claims: &Value) -> BTreeSet<&str> {
        let has = |(name, pattern): (&String, &String)| match claims.get(name) {
            Some(Value::String(text)) => glob::matches(pattern, text),
            Some(value @ (Value::Number(_) | Value::Bool(_))) => glob::matches(pattern, &value.to_string()),
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).any(|it| glob::matches(pattern, it)),
            _ => false,
        };
        let fitting = self.file.claims.iter().filter(|(_, patterns)| patterns.iter().all(has));
        fitting.map(|(agent, _)| agent.as_str()).collect()
    }

    /// The agents that sign in with an issuer's token.
    pub fn agents_of_issuers(&self) -> impl Iterator<Item = &String> {
        self.file.service_accounts.values().chain(self.file.claims.iter().map(|(agent, _)| agent))
    }
}
