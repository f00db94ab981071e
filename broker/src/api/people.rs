//! People and their chat accounts, for gateways.

use countersign_proto::v1;

use super::{Api, ApiError, Call, Reply, input};
use crate::ledger::{RecordActivity, tables};

impl Api {
    pub async fn find_people(&self, _: &Call, input: v1::FindPeopleRequest) -> Reply<v1::FindPeopleResponse> {
        let view = self.view_at(None).await?;
        let policy = view.policy()?;
        let find = |name: &String| {
            let name = policy.name_of(&input::required_label("names", name)?).to_owned();
            let mut accounts = policy.accounts_of(&name);
            let last = tables::ACTIVITY.get(&view.tables, &name)?.filter(|last| accounts.contains(&last.account));
            accounts.sort_by_key(|account| last.as_ref().is_none_or(|last| last.account != *account));
            let accounts = accounts.into_iter().map(|(platform, id)| v1::Identity { platform, id }).collect();
            Ok(v1::Person { name, accounts, active_time: last.map(|last| view.head.clock.date(last.time).into()) })
        };
        let mut names = input.names;
        if !input.approvers_of.is_empty() {
            let terms = policy.terms(&input::name("approvers_of", &input.approvers_of)?, &[]);
            names.extend(terms.requirements.into_iter().flat_map(|requirement| requirement.voters));
        }
        let people = names.iter().map(find).collect::<Reply<_>>()?;
        Ok(v1::FindPeopleResponse { people, cursor: Some(view.head.cursor()) })
    }

    pub async fn record_activity(
        &self,
        call: &Call,
        input: v1::RecordActivityRequest,
    ) -> Reply<v1::RecordActivityResponse> {
        let v1::Identity { platform, id } =
            input.identity.ok_or_else(|| ApiError::invalid("`identity` is required"))?;
        let view = self.view_at(None).await?;
        let Some(person) = view.policy()?.person_for(&platform, &id).map(str::to_owned) else {
            return Ok(v1::RecordActivityResponse { person: String::new(), cursor: Some(view.head.cursor()) });
        };
        let committed = self.commit(call, RecordActivity { person: person.clone(), account: (platform, id) }).await?;
        Ok(v1::RecordActivityResponse { person, cursor: Some(committed.cursor) })
    }
}
