//! Signing a browser in, and a terminal from there.

use std::time::Duration;

use countersign_proto::v1::{self};

use super::{Api, ApiError, Call, Reply};
use crate::keys::{Sha256, new_secret, token_hash};
use crate::ledger::{EndSignIn, Identity, SignInTerminal, StartSignIn};

const CODE_LIFETIME: Duration = Duration::from_mins(15);
const SIGN_IN_LIFETIME: Duration = Duration::from_hours(7 * 24);

impl Call {
    /// What a vote from a browser records as its channel.
    pub(super) fn inbox_identity(&self) -> Option<Identity> {
        self.sign_in.map(|_| Identity {
            platform: "inbox".into(),
            id: self.caller.name.clone(),
            gateway: String::new(),
        })
    }

    fn own_sign_in(&self) -> Reply<Sha256> {
        self.sign_in.ok_or_else(|| ApiError::invalid("this call takes a browser's sign-in, and not a token"))
    }
}

impl Api {
    pub async fn create_sign_in(&self, call: &Call, _: v1::CreateSignInRequest) -> Reply<v1::CreateSignInResponse> {
        let code = hex::encode(rand::random::<[u8; 16]>());
        let start = StartSignIn { hash: token_hash(&code), lifetime: CODE_LIFETIME.into(), code: None };
        let expire_time = Some(self.log.date(self.commit(call, start).await?.answer)?);
        Ok(v1::CreateSignInResponse { code, expire_time, public_url: self.settings.public_url.clone() })
    }

    pub async fn sign_in(&self, call: &Call, _: v1::SignInRequest) -> Reply<v1::SignInResponse> {
        let (secret, code) = (new_secret(), Some(call.own_sign_in()?));
        let start = StartSignIn { hash: token_hash(&secret), lifetime: SIGN_IN_LIFETIME.into(), code };
        Ok(v1::SignInResponse { secret, expire_time: Some(self.log.date(self.commit(call, start).await?.answer)?) })
    }

    pub async fn sign_in_terminal(
        &self,
        call: &Call,
        input: v1::SignInTerminalRequest,
    ) -> Reply<v1::SignInTerminalResponse> {
        call.own_sign_in()?;
        let hash =
            hex::FromHex::from_hex(input.sha256).map_err(|_| ApiError::invalid("`sha256` is 64 hexadecimal digits"))?;
        self.commit(call, SignInTerminal { hash: Sha256(hash) }).await?;
        Ok(v1::SignInTerminalResponse {})
    }

    pub async fn sign_out(&self, call: &Call, _: v1::SignOutRequest) -> Reply<v1::SignOutResponse> {
        self.commit(call, EndSignIn { hash: call.own_sign_in()? }).await?;
        Ok(v1::SignOutResponse {})
    }
}
