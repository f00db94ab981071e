use std::time::Duration;

use countersign_proto::v1::{self, Cursor, Role};

use super::paging::Page;
use super::{Api, ApiError, Call, Reply, input};
use crate::keys::{new_secret, token_hash};
use crate::ledger::{ChangeTokens, Clock, CreateToken, Token, TokenChange, tables};
use crate::log::Committed;
use crate::store::Order;

const LIFETIME_MAX: Duration = Duration::from_hours(100 * 365 * 24);

impl Api {
    pub async fn who_am_i(&self, call: &Call, _: v1::WhoAmIRequest) -> Reply<v1::WhoAmIResponse> {
        let view = self.view_at(None).await?;
        let freezes = if call.caller.is_asker() { Vec::new() } else { self.present_freezes(&view)? };
        let reason = freezes.iter().rev().map(|freeze| &freeze.reason).find(|reason| !reason.is_empty());
        let token = tables::TOKENS.get(&view.tables, call.caller.token.0)?.map(|token| present(token, &view.clock()));
        let v1::Token { expire_time, from_sign_on, .. } = token.unwrap_or_default();
        Ok(v1::WhoAmIResponse {
            expire_time,
            from_sign_on,
            name: call.caller.name.clone(),
            role: call.caller.role.into(),
            site: call.site.clone().unwrap_or_default(),
            version: env!("CARGO_PKG_VERSION").into(),
            namespace: self.settings.namespace.clone(),
            frozen: view.head.is_frozen(),
            freeze_reason: reason.cloned().unwrap_or_default(),
            freezes,
            agent_freezes: if call.caller.is_asker() { Vec::new() } else { self.present_agent_freezes(call, &view)? },
            may_freeze_everything: call.caller.role == Role::Admin
                || (call.caller.role == Role::Person
                    && view.policy_for(&call.caller.name)?.is_top_level_approver(&call.caller.name)),
            cursor: Some(view.head.cursor()),
            public_url: self.settings.public_url.clone(),
        })
    }

    pub async fn create_token(&self, call: &Call, input: v1::CreateTokenRequest) -> Reply<v1::CreateTokenResponse> {
        let role: Role = input::known("role", input.role)?;
        if role == Role::Unspecified {
            return Err(ApiError::invalid("`role` is required"));
        }
        let secret = new_secret();
        let create = CreateToken {
            hash: token_hash(&secret),
            name: if role.is_human() { input::person("name", &input.name)? } else { input::name("name", &input.name)? },
            role,
            site: Some(input::label("site", &input.site)?).filter(|site| !site.is_empty()),
            lifetime: input::duration_up_to("lifetime", input.lifetime, LIFETIME_MAX)?,
        };
        let Committed { answer, cursor } = self.commit(call, create).await?;
        let clock = &self.log.last_view()?.head.clock;
        Ok(v1::CreateTokenResponse { secret, token: Some(present(answer, clock)), cursor: Some(cursor) })
    }

    pub async fn list_tokens(&self, _: &Call, input: v1::ListTokensRequest) -> Reply<v1::ListTokensResponse> {
        let page = Page::new(input.page_size, &input.page_token, Order::Ascending)?;
        let view = self.view_at(input.min_cursor).await?;
        let (tokens, next_page_token) = page
            .read(&view, &tables::TOKENS, (), |token| Ok(token.run.is_none().then(|| present(token, &view.clock()))))?;
        Ok(v1::ListTokensResponse { tokens, next_page_token, cursor: Some(view.head.cursor()) })
    }

    pub async fn revoke_token(&self, call: &Call, input: v1::RevokeTokenRequest) -> Reply<v1::RevokeTokenResponse> {
        let (tokens, cursor) = self.change_tokens(call, &input.id_or_name, TokenChange::Revoke).await?;
        Ok(v1::RevokeTokenResponse { tokens, cursor: Some(cursor) })
    }

    pub async fn confirm_token(&self, call: &Call, input: v1::ConfirmTokenRequest) -> Reply<v1::ConfirmTokenResponse> {
        let (tokens, cursor) = self.change_tokens(call, &input.id_or_name, TokenChange::Confirm).await?;
        Ok(v1::ConfirmTokenResponse { tokens, cursor: Some(cursor) })
    }

    async fn change_tokens(
        &self,
        call: &Call,
        id_or_name: &str,
        change: TokenChange,
    ) -> Reply<(Vec<v1::Token>, Cursor)> {
        let id_or_name = input::person("id_or_name", id_or_name)?;
        let aliases = self.log.last_view()?.policy.as_ref().map(|it| it.names_of(&id_or_name)).unwrap_or_default();
        let Committed { answer, cursor } = self.commit(call, ChangeTokens { id_or_name, aliases, change }).await?;
        let clock = self.log.last_view()?.clock();
        self.log.settle().await;
        Ok((answer.into_iter().map(|token| present(token, &clock)).collect(), cursor))
    }
}

fn present(token: Token, clock: &Clock) -> v1::Token {
    v1::Token {
        id: token.id(),
        state: token.state(clock).into(),
        expire_time: token.end(clock).map(|end| clock.date(end).into()),
        last_use_time: token.last_used.map(|time| clock.date(time).into()),
        from_sign_on: token.from_sign_on,
        name: token.name,
        role: token.role.into(),
        site: token.site.unwrap_or_default(),
        create_time: Some(clock.date(token.created).into()),
    }
}
