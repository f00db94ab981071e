//! Reading requests: one, a page, or one when it is decided.

use std::time::Duration;

use countersign_proto::v1::{self, State};

use super::paging::Page;
use super::{Api, Call, Reply, Visibility, input};
use crate::ledger::{Rejection, Request, RequestId, tables};
use crate::log::{LogError, View};
use crate::store::Order;

const WAIT_DEFAULT: Duration = Duration::from_secs(30);
const WAIT_MAX: Duration = Duration::from_mins(5);

pub fn find(view: &View, call: &Call, id: RequestId) -> Reply<Request> {
    let request = tables::REQUESTS.get(&view.tables, id.number)?;
    let visible = request.filter(|request| request.id == id && Visibility::of(call, view).request(request));
    Ok(visible.ok_or(Rejection::NoSuchRequest(id))?)
}

impl Api {
    pub async fn get_request(&self, call: &Call, input: v1::GetRequestRequest) -> Reply<v1::GetRequestResponse> {
        let view = self.view_at(input.min_cursor).await?;
        let request = find(&view, call, input::request_id(&input.id)?)?;
        let bytes = tables::CARDS.get(&view.tables, request.id.number)?.map_or(0, |sealed| sealed.size());
        let open = || Reply::Ok(self.open_card(&view, &request)?.card()?);
        let card = Some(self.budgets.turns.run(&call.caller.name, bytes, 0, open).await?);
        Ok(v1::GetRequestResponse {
            request: Some(v1::Request { card, ..self.present(&request)? }),
            cursor: Some(view.head.cursor()),
        })
    }

    pub async fn wait(&self, call: &Call, input: v1::WaitRequest) -> Reply<v1::WaitResponse> {
        let id = self.request_id(&input.id).await?;
        let timeout = input::duration("timeout", input.timeout)?.unwrap_or(WAIT_DEFAULT).min(WAIT_MAX);
        // Registered before the read, so that a change between the two is not missed.
        let waiter = self.log.waiter(id.number);
        let mut was_woken = false;
        if find(&*self.log.view()?, call, id)?.stage.is_pending() {
            let woken = self.log.while_current(tokio::time::timeout(timeout, waiter.woken()));
            was_woken = self.stopping.run_until_cancelled(woken).await.ok_or(LogError::Stopped)??.is_ok();
        }
        // Catching up costs a cluster a message, and a wait that saw its request change has no need to.
        if !was_woken || input.min_cursor.is_some() {
            self.view_at(input.min_cursor).await?;
        }
        let view = self.log.view()?;
        call.still_stands(&view)?;
        Ok(v1::WaitResponse { request: Some(self.present(&find(&view, call, id)?)?), cursor: Some(view.head.cursor()) })
    }

    pub async fn list_requests(&self, call: &Call, input: v1::ListRequestsRequest) -> Reply<v1::ListRequestsResponse> {
        let states: Vec<State> =
            input.states.iter().map(|state| input::known("states", *state)).collect::<Reply<_>>()?;
        let order = if input.newest_first { Order::Descending } else { Order::Ascending };
        let page = Page::new(input.page_size, &input.page_token, order)?;
        let view = self.view_at(input.min_cursor).await?;
        let query = input::label("query", &input.query)?;
        let sees = Visibility::of(call, &view);
        let show = |request: Request| {
            let matches = (states.is_empty() || states.contains(&request.stage.state()))
                && (input.agent.is_empty() || input.agent == request.asker.agent)
                && (input.session.is_empty() || input.session == request.asker.session)
                && sees.request(&request);
            Ok(matches.then(|| self.present(&request)).transpose()?.filter(|request| mentions(request, &query)))
        };
        let (requests, next_page_token) = if !states.is_empty() && states.iter().all(|state| state.is_open()) {
            page.read(&view, &tables::OPEN, (), |number| show(tables::REQUESTS.require(&view.tables, number)?))?
        } else {
            page.read(&view, &tables::REQUESTS, (), show)?
        };
        Ok(v1::ListRequestsResponse { requests, next_page_token, cursor: Some(view.head.cursor()) })
    }
}

fn mentions(request: &v1::Request, query: &str) -> bool {
    let own =
        [&request.id, &request.summary, &request.title, &request.agent, &request.session, &request.site, &request.tool];
    let fields = own.into_iter().chain(&request.rules).chain(request.votes.iter().map(|vote| &vote.person));
    input::has_words(query, fields.map(String::as_str))
}
