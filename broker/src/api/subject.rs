//! What is asked for: an action, how it would be started, and the job that asks.

use countersign_policy::{Action, Place, Shown, Sight};
use countersign_proto::v1::{self, Card, Environment};

use super::job_asking::JobAsking;
use super::{Api, ApiError, Call, Reply, input};
use crate::keys::{Digested, Digests, Keyring};
use crate::wire;

const PATH_BYTES_MAX: usize = 4096;
const OTHER_PROJECTS_MAX: usize = 64;
const OBSERVED_MAX: usize = 20_000;
const VARIABLES_BYTES_MAX: usize = 256 << 10;

pub struct Subject {
    pub action: Action,
    pub job: Option<JobAsking>,
    environment: Environment,
}

impl Api {
    pub(super) fn subject(&self, call: &Call, action: Option<v1::Action>, ahead: Option<v1::Ahead>) -> Reply<Subject> {
        let mut action = action.ok_or_else(|| ApiError::invalid("`action` is required"))?;
        let environment = action.environment.take().unwrap_or_default();
        input::within("action.environment.shell", &environment.shell, PATH_BYTES_MAX)?;
        input::label("action.environment.user", &environment.user)?;
        if environment.variables.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>()
            > VARIABLES_BYTES_MAX
        {
            let message = format!("`action.environment.variables` is over the limit of {VARIABLES_BYTES_MAX} bytes");
            return Err(ApiError::new(v1::Reason::TooLarge, message));
        }
        let job = self.job_asking(call, ahead, &action, &environment)?;
        Ok(Subject { action: self.action(call.site.as_deref(), action)?, job, environment })
    }

    /// `bound_site` replaces the one that the action states.
    pub(super) fn action(&self, bound_site: Option<&str>, mut action: v1::Action) -> Reply<Action> {
        let tool = input::required_label("action.tool", &action.tool)?;
        action.site = input::label("action.site", bound_site.unwrap_or(&action.site))?;
        let found = action.observations.iter().map(|observation| 1 + observation.found.len());
        if found.sum::<usize>() > OBSERVED_MAX {
            let message = format!("`action.observations` is over the limit of {OBSERVED_MAX} paths");
            return Err(ApiError::new(v1::Reason::TooLarge, message));
        }
        if action.observations.iter().any(|found| !found.real.is_empty() && !found.real.starts_with('/')) {
            return Err(ApiError::invalid("an observation's `real` must be an absolute path"));
        }
        let place = wire::place(&mut action, Sight::Live);
        let Place { project, other_projects, cwd, home, .. } = &place;
        if other_projects.len() > OTHER_PROJECTS_MAX {
            let message = format!("`action.other_projects` is over the limit of {OTHER_PROJECTS_MAX} directories");
            return Err(ApiError::new(v1::Reason::TooLarge, message));
        }
        let paths = [("action.project", project), ("action.cwd", cwd), ("action.home", home)];
        for (field, path) in paths.into_iter().chain(other_projects.iter().map(|path| ("action.other_projects", path)))
        {
            input::within(field, path, PATH_BYTES_MAX)?;
            if !path.is_empty() && !path.starts_with('/') {
                return Err(ApiError::invalid(format!("`{field}` must be an absolute path, in UTF-8")));
            }
        }
        Ok(Action::new(&tool, &action.args, place, &self.settings.limits.into())?)
    }
}

/// `bytes` of an action, with its environment if it has one.
pub fn bound_to(environment: &Environment, mut bytes: Vec<u8>) -> Vec<u8> {
    if *environment != Environment::default() {
        let Environment { shell, user, variables } = environment;
        bytes.extend(serde_json::json!(["environment/1", shell, user, variables]).to_string().into_bytes());
    }
    bytes
}

impl From<Action> for Subject {
    fn from(action: Action) -> Self {
        Self { action, job: None, environment: Environment::default() }
    }
}

impl Subject {
    /// What a request is rejoined and claimed by.
    pub fn digests(&self, keys: &Keyring) -> Digests {
        match &self.job {
            Some(job) => job.digests(keys),
            None => self.digest(keys, Digested::Action, self.action.canonical()),
        }
    }

    pub fn digest(&self, keys: &Keyring, purpose: Digested, bytes: Vec<u8>) -> Digests {
        keys.digest(purpose, &bound_to(&self.environment, bytes))
    }

    /// A job's grants are for exactly its action, and rules do not see an environment.
    pub fn takes_similar_grants(&self) -> bool {
        self.job.is_none() && self.environment == Environment::default()
    }

    /// An edited card is built from what was kept, and an environment is not.
    pub fn takes_edits(&self) -> bool {
        self.environment == Environment::default()
    }

    /// Adds what policy does not know of.
    pub fn describe(&self, card: &mut Card, as_rule: &mut String) {
        let Environment { shell, user, variables } = &self.environment;
        let mut lines = Vec::new();
        lines.extend((!user.is_empty()).then(|| format!("It runs as the user {user}.")));
        lines.extend((!shell.is_empty()).then(|| format!("Its shell is {shell}.")));
        lines.extend(variables.iter().map(|(name, value)| format!("It sets {name}={}", quoted(value))));
        if !lines.is_empty() {
            *as_rule = "# No rule can stand in for this grant: rules do not see the environment.\n".into();
        }
        card.findings.extend(lines.iter().map(|line| String::from(Shown::line(line))));
        self.job.iter().for_each(|job| job.describe(card, as_rule));
    }

    /// A checksum of each part of the action but its tool and its arguments. It is kept sealed.
    pub fn place_sums(&self) -> Vec<u32> {
        self.place().map(|(_, sum)| sum).into()
    }

    /// What differs from the request that had this tool and these sums. Empty if that is not known.
    pub fn differences(&self, tool: &str, sums: &[u32]) -> Vec<&'static str> {
        let place = self.place().into_iter().zip(sums).filter(|((_, own), sum)| own != *sum);
        let mut parts = Vec::from_iter((tool != self.action.tool()).then_some("`tool`"));
        parts.extend(place.map(|((name, _), _)| name));
        if parts.is_empty() && !sums.is_empty() {
            parts.push("`args`");
        }
        parts
    }

    fn place(&self) -> [(&'static str, u32); 7] {
        let place @ Place { site, project, cwd, home, .. } = self.action.place();
        let links =
            if self.job.is_some() { serde_json::json!(place.links) } else { serde_json::json!(place.all_links()) };
        let sum = |text: &str| crc32fast::hash(text.as_bytes());
        [
            ("`site`", sum(self.job.as_ref().map_or(site, JobAsking::site))),
            ("`project`", sum(project)),
            ("`cwd`", sum(cwd)),
            ("`home`", sum(home)),
            ("`links`", sum(&links.to_string())),
            ("`environment`", crc32fast::hash(&bound_to(&self.environment, Vec::new()))),
            ("job", sum(self.job.as_ref().map_or("", JobAsking::name))),
        ]
    }
}

/// As a shell would take it, so that a secret with a space in it is masked whole.
fn quoted(value: &str) -> String {
    if value.contains(char::is_whitespace) { format!("{value:?}") } else { value.to_owned() }
}
