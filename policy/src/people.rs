//! Who is who: people, their groups and accounts, and what each of them oversees.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Policy;

/// The members of each of the sign-on provider's groups, by their names in policy.
pub(crate) type Directory = BTreeMap<String, BTreeSet<String>>;

impl Policy {
    /// This policy on a broker with single sign-on. `members` are e-mail addresses, each with the provider's groups.
    pub fn with_sign_on<'m>(&self, members: impl IntoIterator<Item = (&'m str, &'m [String])>) -> Policy {
        let mut directory = Directory::new();
        for (email, groups) in members {
            for group in groups.iter().filter(|group| !self.is_person(group)) {
                directory.entry(group.clone()).or_default().insert(self.name_of(email).to_owned());
            }
        }
        Policy { directory: Some(Arc::new(directory)), ..self.clone() }
    }

    /// This policy as if the provider had `person` in no group.
    pub fn without_provider_groups_of(&self, person: &str) -> Policy {
        Policy { lapsed: Some(person.to_owned()), ..self.clone() }
    }

    /// The one name under which a person votes: the one in `[people]` if `name` is an e-mail address listed there.
    pub fn name_of<'n>(&'n self, name: &'n str) -> &'n str {
        self.file.emails.get(name).map_or(name, String::as_str)
    }

    /// Every name that a person's tokens may have.
    pub fn names_of(&self, name: &str) -> Vec<String> {
        let name = self.name_of(name);
        let emails = self.file.emails.iter().filter(|(_, owner)| *owner == name).map(|(email, _)| email.clone());
        emails.chain([name.to_owned()]).collect()
    }

    /// Whether policy mentions this person, or one of these groups of the provider.
    pub fn mentions(&self, email: &str, groups: &[String]) -> bool {
        let settings = || self.file.agents.iter().map(|(_, settings)| settings).chain([&self.file.settings]);
        let overseers = settings().flat_map(|settings| settings.viewers.iter().flatten().chain(&settings.owner));
        let is_theirs = |name: &String| name == email || (groups.contains(name) && !self.is_person(name));
        self.file.people.contains_key(self.name_of(email)) || self.named_approvers().chain(overseers).any(is_theirs)
    }

    /// Whether two voters may be one human: one who signed on and is not in `[people]`, and one whose address the file
    /// does not give.
    pub fn may_be_same_person(&self, one: &str, other: &str) -> bool {
        let is_unlisted_address = |name: &str| name.contains('@') && !self.file.people.contains_key(name);
        (is_unlisted_address(one) && self.lacks_email(other)) || (is_unlisted_address(other) && self.lacks_email(one))
    }

    /// Whether single sign-on would not know this person.
    pub(crate) fn lacks_email(&self, name: &str) -> bool {
        self.directory.is_some()
            && !name.contains('@')
            && self.file.people.get(name).is_none_or(|person| !person.has_stated_email)
    }

    /// Whether `self_approval = false` must keep `voter` out.
    pub(crate) fn may_be_owner(&self, voter: &str, owner: &str) -> bool {
        let mut members = self.provider_members(owner).peekable();
        match members.peek() {
            Some(_) => voter == owner || members.any(|member| member == voter),
            None => voter == self.name_of(owner) || self.may_be_same_person(voter, self.name_of(owner)),
        }
    }

    /// A provider's group of such a name must not take that person's place.
    pub(crate) fn is_person(&self, name: &str) -> bool {
        name == "admin" || name.contains('@') || self.file.people.contains_key(name)
    }

    /// Those of `names` that the provider can add people to.
    pub(crate) fn provider_groups(&self, names: &[String]) -> Vec<String> {
        let groups = names.iter().filter(|name| self.directory.is_some() && !self.is_person(name));
        Vec::from_iter(BTreeSet::from_iter(groups.cloned()))
    }

    pub fn provider_members(&self, group: &str) -> impl Iterator<Item = &String> {
        let members = self.directory.as_ref().and_then(|directory| directory.get(group));
        members.into_iter().flatten().filter(|member| self.lapsed.as_ref() != Some(member))
    }

    /// The provider's groups that a person is in.
    pub fn provider_groups_of<'p>(&'p self, person: &'p str) -> impl Iterator<Item = &'p String> {
        let groups = self.directory.iter().flat_map(|directory| directory.keys());
        groups.filter(move |group| self.provider_members(group).any(|member| member == person))
    }

    pub(crate) fn members<'a>(&'a self, group: &'a String) -> impl Iterator<Item = &'a String> {
        self.file.people.iter().filter(move |(_, person)| person.groups.contains(group)).map(|(name, _)| name)
    }

    /// A name with no members in the file also stands for a person, who may have a token of that name.
    pub(crate) fn expand(&self, names: &[String]) -> Vec<String> {
        let mut people = BTreeSet::new();
        for name in names {
            people.extend(self.members(name).chain(self.provider_members(name)).map(String::as_str));
            if self.file.people.contains_key(name) || self.members(name).next().is_none() {
                people.insert(self.name_of(name));
            }
        }
        people.into_iter().map(str::to_owned).collect()
    }

    fn named_approvers(&self) -> impl Iterator<Item = &String> {
        let settings = self.file.agents.iter().map(|(_, settings)| settings).chain([&self.file.settings]);
        let reviews = settings.map(|settings| &settings.review).chain(self.rules.rules.iter().map(|rule| &rule.review));
        reviews.flat_map(|review| review.approvers.iter().flatten().chain(review.escalation_approvers()))
    }

    /// Everyone who approves anything: by default, for some agent or rule, or after an escalation.
    pub fn all_approvers(&self) -> Vec<String> {
        let by_default = self.file.settings.review.approvers.is_none().then(|| "admin".to_owned());
        self.expand(&Vec::from_iter(self.named_approvers().cloned().chain(by_default).collect::<BTreeSet<_>>()))
    }

    pub fn person_for(&self, platform: &str, external_id: &str) -> Option<&str> {
        let owns = |accounts: &[(String, String)]| accounts.iter().any(|(on, id)| on == platform && id == external_id);
        self.file.people.iter().find(|(_, person)| owns(&person.accounts)).map(|(name, _)| name.as_str())
    }

    /// A person's accounts, as (platform, external id).
    pub fn accounts_of(&self, person: &str) -> Vec<(String, String)> {
        self.file.people.get(self.name_of(person)).map(|person| person.accounts.clone()).unwrap_or_default()
    }

    /// Whether a person sees all that an agent does: as its owner, or among its `approvers` or `viewers`.
    pub fn oversees(&self, person: &str, agent: &str) -> bool {
        let layers = self.layers(agent);
        self.owner_of(agent).is_some_and(|owner| owner == person || self.provider_members(owner).any(|it| it == person))
            || self.approves(person, layers.get(|settings| settings.review.approvers.as_ref()))
            || layers.get(|settings| settings.viewers.as_ref()).is_some_and(|viewers| self.lists(viewers, person))
    }

    pub fn is_top_level_approver(&self, person: &str) -> bool {
        self.approves(person, self.file.settings.review.approvers.as_ref())
    }

    fn approves(&self, person: &str, approvers: Option<&Vec<String>>) -> bool {
        approvers.map_or(person == "admin", |approvers| self.lists(approvers, person))
    }

    fn lists(&self, names: &[String], person: &str) -> bool {
        self.expand(names).iter().any(|listed| listed == person)
    }

    /// The person who answers for an agent.
    pub fn owner_of(&self, agent: &str) -> Option<&str> {
        self.layers(agent).get(|settings| settings.owner.as_deref()).map(|owner| self.name_of(owner))
    }
}
