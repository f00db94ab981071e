//! From a target in policy to destinations on platforms.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use countersign_client::time::{Timestamp, system_time};
use countersign_client::v1::{self, Request};
use countersign_client::{Client, Error, rpc};
use tokio::time::sleep;

use crate::leases::Leases;
use crate::message::key_of;
use crate::platform::{Destination, Platform, Platforms, name_for};

/// The broker itself serves this target.
pub const DESKTOP: &str = "desktop";
pub const NO_ACCOUNT: &str = "policy gives no chat account for it";
pub const NO_GATEWAY: &str = "no gateway has settings for it";

pub struct Route {
    /// The `KIND` of the target `KIND:CHAT`.
    pub kind: String,
    pub platform: Arc<dyn Platform>,
    pub destination: Destination,
}

/// The routes to one target. A person can have several accounts, and each gateway may serve only some platforms.
#[derive(Default)]
pub struct Routes {
    /// To be tried in order, until one works.
    pub here: Vec<Route>,
    /// Another gateway has a route that this one lacks.
    pub more_elsewhere: bool,
    /// That route is preferred to all that are here.
    pub best_elsewhere: bool,
}

/// The candidates for the target `last-active`.
#[derive(Clone)]
pub enum People {
    Named(Vec<String>),
    /// For a notice about an agent's job, which has no request to name its voters.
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

#[derive(Clone)]
pub struct Router {
    pub client: Client,
    pub platforms: Platforms,
    pub leases: Leases,
}

impl Router {
    /// `None` if the target names nobody with an account.
    pub async fn routes(&self, target: &str, voters: People) -> Result<Option<Routes>, Error> {
        let destinations = match target.split_once(':') {
            Some(("person", name)) => self.accounts(People::Named(vec![name.into()])).await?,
            Some((kind, chat)) => vec![(kind.to_owned(), Destination::Chat(chat.into()))],
            None if target == "last-active" => self.accounts(voters).await?,
            None => Vec::new(),
        };
        if destinations.is_empty() {
            return Ok(None);
        }
        let (mut routes, mut asked_about) = (Routes::default(), BTreeSet::new());
        for (kind, destination) in destinations {
            let (Destination::Chat(id) | Destination::Person(id)) = &destination;
            let name = name_for(&kind, id);
            if let Some(platform) = self.platforms.get(&name).cloned() {
                routes.here.push(Route { kind, platform, destination });
            } else if asked_about.insert(name.clone()) && self.leases.is_held_by_another(&serving_lease(&name)).await? {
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

    /// Holds a lease on each platform that this gateway serves, so that gateways without it leave its cards alone.
    /// It does not matter which of the gateways that serve a platform gets the lease.
    pub async fn advertise(&self) {
        for platform in self.platforms.keys() {
            if let Err(error) = self.leases.hold(&serving_lease(platform)).await {
                tracing::debug!("cannot renew a lease: {error}");
            }
        }
    }

    pub async fn keep_advertising(self) {
        loop {
            sleep(self.leases.renewal_interval()).await;
            self.advertise().await;
        }
    }

    /// The most recently used first.
    async fn accounts(&self, of: People) -> Result<Vec<(String, Destination)>, Error> {
        let find = match of {
            People::Named(names) => v1::FindPeopleRequest { names, ..Default::default() },
            People::ApproversOf(approvers_of) => v1::FindPeopleRequest { approvers_of, ..Default::default() },
        };
        let mut people = rpc!(self.client, workers.find_people, find).await?.people;
        people.sort_by_key(|person| Reverse(person.active_time.and_then(system_time)));
        let accounts = people.into_iter().flat_map(|person| person.accounts);
        Ok(accounts.map(|account| (account.platform, Destination::Person(account.id))).collect())
    }
}

fn serving_lease(platform: &str) -> String {
    format!("serve:{}", key_of(&[platform]))
}
