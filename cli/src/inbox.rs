//! Joins the inbox to the broker in this process.

use std::sync::Arc;
use std::time::Duration;

use countersign_broker::{Broker, SignOnError, SingleSignOn};
use countersign_inbox::{SignOn, SignOnFailure};
use futures_util::future::{BoxFuture, TryFutureExt};

pub fn pages(broker: &Broker) -> axum::Router {
    countersign_inbox::router(broker.channel(), broker.sign_on().map(|own| Arc::new(Provider(own)) as Arc<dyn SignOn>))
}

struct Provider(SingleSignOn);

impl SignOn for Provider {
    fn public_url(&self) -> &str {
        self.0.public_url()
    }

    fn begin<'a>(&'a self, secret: &'a str, state: &'a str) -> BoxFuture<'a, Result<String, SignOnFailure>> {
        Box::pin(self.0.begin(secret, state).map_err(failure))
    }

    fn finish<'a>(
        &'a self,
        secret: &'a str,
        code: &'a str,
    ) -> BoxFuture<'a, Result<(String, Duration), SignOnFailure>> {
        Box::pin(self.0.finish(secret, code).map_err(failure))
    }
}

fn failure(error: SignOnError) -> SignOnFailure {
    SignOnFailure { is_outage: !matches!(error, SignOnError::Refused(_)), message: error.to_string() }
}
