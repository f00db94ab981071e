//! From a target in policy to places on platforms.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use countersign_client::time::{Timestamp, system_time};
use countersign_client::v1::{self, Request};
use countersign_client::{Error, rpc};

use crate::platform::{Place, Platform, name_for};
use crate::worker::Worker;

/// The broker itself serves this target.
pub const DESKTOP: &str = "desktop";
pub const NO_ACCOUNT: &str = "policy gives no chat account for it";
pub const NO_GATEWAY: &str = "no gateway has settings for it";

pub struct Route {
    /// As a target spells it before the colon.
    pub kind: String,
    pub platform: Arc<dyn Platform>,
    pub place: Place,
}

/// The ways to one target. A person can have several, and gateways can differ in which they have settings for.
#[derive(Default)]
pub struct Routes {
    /// To be tried in order, until one works.
    pub here: Vec<Route>,
    /// Another gateway has a route that this one lacks.
    pub more_elsewhere: bool,
    /// And that route comes before all that are here.
    pub best_elsewhere: bool,
}

/// Those among whom `last-active` chooses.
#[derive(Clone)]
pub enum People {
    Named(Vec<String>),
    /// For news of an agent's job, which has no request to name its voters.
    ApproversOf(String),
}

/// Each target, with the time at which its card is due.
pub fn targets(request: &Request) -> impl Iterator<Item = (&String, Option<Timestamp>)> {
    let later = request.escalations().flat_map(|later| later.targets.iter().map(|target| (target, later.time)));
    request
        .targets
        .iter()
        .map(|target| (target, request.create_time))
        .chain(later)
        .filter(|(target, _)| *target != DESKTOP)
}

impl Worker {
    /// `None` if the target names nobody with an account.
    pub async fn routes(&self, target: &str, voters: People) -> Result<Option<Routes>, Error> {
        let places = match target.split_once(':') {
            Some(("person", name)) => self.accounts(People::Named(vec![name.into()])).await?,
            Some((kind, chat)) => vec![(kind.to_owned(), Place::Chat(chat.into()))],
            None if target == "last-active" => self.accounts(voters).await?,
            None => Vec::new(),
        };
        if places.is_empty() {
            return Ok(None);
        }
        let (mut routes, mut asked_about) = (Routes::default(), BTreeSet::new());
        for (kind, place) in places {
            let (Place::Chat(id) | Place::Person(id)) = &place;
            let name = name_for(&kind, id);
            if let Some(platform) = self.platforms.get(&name).cloned() {
                routes.here.push(Route { kind, platform, place });
            } else if asked_about.insert(name.clone()) && self.is_served_elsewhere(&name).await? {
                routes.more_elsewhere = true;
                routes.best_elsewhere |= routes.here.is_empty();
            }
        }
        Ok(Some(routes))
    }

    /// A recorded message's platform, and its name there.
    pub fn platform_of<'a>(&'a self, message: &'a str) -> Option<(&'a dyn Platform, &'a str)> {
        let (kind, name) = message.split_once(':')?;
        Some((self.platforms.get(&name_for(kind, name))?.as_ref(), name))
    }

    /// The most recently used first.
    async fn accounts(&self, of: People) -> Result<Vec<(String, Place)>, Error> {
        let find = match of {
            People::Named(names) => v1::FindPeopleRequest { names, ..Default::default() },
            People::ApproversOf(approvers_of) => v1::FindPeopleRequest { approvers_of, ..Default::default() },
        };
        let mut people = rpc!(self.client, workers.find_people, find).await?.people;
        people.sort_by_key(|person| Reverse(person.active_time.and_then(system_time)));
        let accounts = people.into_iter().flat_map(|person| person.accounts);
        Ok(accounts.map(|account| (account.platform, Place::Person(account.id))).collect())
    }
}
