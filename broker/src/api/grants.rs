//! What lets agents act without a card: grants and yolos.

use countersign_proto::v1;

use super::paging::Page;
use super::{Api, Call, Reply, Visibility, input, terms};
use crate::keys::Sealing;
use crate::ledger::{Grant, GrantDescription, Rejection, RevokeGrant, tables};
use crate::log::{Committed, View};
use crate::store::Order;

impl Api {
    pub async fn list_grants(&self, call: &Call, input: v1::ListGrantsRequest) -> Reply<v1::ListGrantsResponse> {
        let page = Page::new(input.page_size, &input.page_token, Order::Ascending)?;
        let (view, query) = (self.view_at(input.min_cursor).await?, input::label("query", &input.query)?);
        let sees = Visibility::of(call, &view);
        let is_wanted = |agent: &String| input.agent.is_empty() || input.agent == *agent;
        let (grants, next_page_token) = page.read(&view, &tables::GRANTS, (), |grant| {
            let matches = is_wanted(&grant.asker.agent) && sees.grant(&grant)?;
            Ok(matches.then(|| self.present_grant(&view, grant)).transpose()?.filter(|grant| {
                let own = [&grant.id, &grant.summary, &grant.reach, &grant.agent, &grant.site, &grant.session];
                input::has_words(&query, own.into_iter().chain(&grant.voters).map(String::as_str))
            }))
        })?;
        let mut yolos = if input.page_token.is_empty() { yolos(&view)? } else { Vec::new() };
        yolos.retain(|v1::Yolo { agent, session, person, .. }| {
            is_wanted(agent)
                && sees.session(agent, session)
                && input::has_words(&query, ["yolo", agent, session, person])
        });
        Ok(v1::ListGrantsResponse { grants, yolos, next_page_token, cursor: Some(view.head.cursor()) })
    }

    fn present_grant(&self, view: &View, grant: Grant) -> Reply<v1::Grant> {
        let GrantDescription { summary, reach, as_rule } =
            self.keys.open(Sealing::Grant, &grant.reach.mac, &grant.description)?;
        let request = tables::REQUESTS.get_if_whole(&view.tables, grant.id.number)?;
        let rules = grant.rules.as_ref().or(request.as_ref().map(|request| &request.rules));
        let now = rules.zip(view.policy.as_ref()).map(|(rules, policy)| policy.terms(&grant.asker.agent, rules));
        let now = now.map(|now| terms::ledger_terms(&now, &grant.asker));
        Ok(v1::Grant {
            id: grant.id.to_string(),
            scope: grant.scope.into(),
            similar: !grant.similar.is_empty(),
            dormant: now.is_some_and(|now| !now.scopes.contains(&grant.scope) || !now.are_met_by(&grant.votes)),
            request_erased: request.is_none(),
            unattended: grant.asker.is_unattended(),
            agent: grant.asker.agent,
            site: grant.asker.site,
            session: grant.asker.session,
            summary,
            reach,
            as_rule,
            voters: grant.votes.into_iter().map(|vote| vote.person).collect(),
            create_time: Some(self.log.date(grant.created)?),
            expire_time: grant.expires.map(|time| self.log.date(time)).transpose()?,
        })
    }

    pub async fn revoke_grant(&self, call: &Call, input: v1::RevokeGrantRequest) -> Reply<v1::RevokeGrantResponse> {
        let (id, view) = (input::request_id(&input.id)?, self.view_at(None).await?);
        let grant = tables::GRANTS.get(&view.tables, id.number)?;
        if grant.map(|grant| Visibility::of(call, &view).grant(&grant)).transpose()? != Some(true) {
            return Err(Rejection::NoSuchGrant(id).into());
        }
        let Committed { cursor, .. } = self.commit(call, RevokeGrant { id }).await?;
        Ok(v1::RevokeGrantResponse { cursor: Some(cursor) })
    }
}

fn yolos(view: &View) -> Reply<Vec<v1::Yolo>> {
    let (policy, clock) = (view.policy()?, view.clock());
    let sessions = tables::SESSIONS.all(&view.tables, ())?.into_iter();
    let present = sessions.filter_map(|session| {
        let yolo = session.yolo.filter(|yolo| clock.now < yolo.until)?;
        Some(v1::Yolo {
            dormant: !terms::of_agent(policy, &session.agent).are_met_by_one(&yolo.person),
            agent: session.agent,
            session: session.name,
            person: yolo.person,
            expire_time: Some(clock.date(yolo.until).into()),
        })
    });
    Ok(present.collect())
}
