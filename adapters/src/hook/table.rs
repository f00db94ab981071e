//! `data/hosts.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Host;

#[expect(clippy::expect_used, reason = "the data is compiled in, and every test of a hook loads it")]
static HOSTS: LazyLock<BTreeMap<String, Table>> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/hosts.toml")).expect("the table is valid"));
static NO_TABLE: Table = Table { confines_from: None, harmless: Vec::new(), tools: BTreeMap::new() };

#[derive(Deserialize)]
pub struct Table {
    pub confines_from: Option<String>,
    /// For every tool.
    #[serde(default)]
    pub harmless: Vec<String>,
    pub tools: BTreeMap<String, Tool>,
}

#[derive(Deserialize)]
pub struct Tool {
    #[serde(rename = "as")]
    pub kind: Kind,
    #[serde(default)]
    pub harmless: Vec<String>,
    /// The arguments that say where a command runs. The host would ignore another host's.
    #[serde(default)]
    pub directory: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Shell,
    Read,
    Write,
    Edit,
    Delete,
    Patch,
    Search,
    List,
    Glob,
    Fetch,
}

impl Host {
    pub(crate) fn table(self) -> &'static Table {
        HOSTS.get(self.name()).unwrap_or(&NO_TABLE)
    }
}
