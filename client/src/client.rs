use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use countersign_proto::v1::Reason;
use countersign_proto::v1::admin_service_client::AdminServiceClient;
use countersign_proto::v1::approval_service_client::ApprovalServiceClient;
use countersign_proto::v1::operations_service_client::OperationsServiceClient;
use countersign_proto::v1::worker_service_client::WorkerServiceClient;
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::addresses::Addresses;
use crate::config::variable;
use crate::error::stated_reason;
use crate::{Config, ConfigError, Deadline, Error, Home, Purpose};

const CALL_MAX: Duration = Duration::from_secs(30);
/// A card can be several times the size of its action, once its hidden characters are spelt out.
const REPLY_BYTES_MAX: usize = 1 << 30;

pub type Transport = InterceptedService<Channel, Headers>;

#[derive(Clone)]
pub struct Headers {
    authorization: AsciiMetadataValue,
    /// Read at each call, since Kubernetes replaces a projected token before it expires.
    token_file: Option<Arc<Path>>,
    traceparent: Option<AsciiMetadataValue>,
}

impl Interceptor for Headers {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        let renewed = self.token_file.as_ref().and_then(|file| bearer(&countersign_connect::read_secret(file).ok()?));
        request.metadata_mut().insert("authorization", renewed.unwrap_or_else(|| self.authorization.clone()));
        if let Some(traceparent) = &self.traceparent {
            request.metadata_mut().insert("traceparent", traceparent.clone());
        }
        Ok(request)
    }
}

fn bearer(token: &secrecy::SecretString) -> Option<AsciiMetadataValue> {
    let token = Some(token.expose_secret()).filter(|token| !token.is_empty())?;
    let mut authorization: AsciiMetadataValue = format!("Bearer {token}").parse().ok()?;
    authorization.set_sensitive(true);
    Some(authorization)
}

/// A connection to a broker, as one caller. Clones share it. It connects at the first call, and
/// again whenever it must.
#[derive(Clone)]
pub struct Client {
    url: Arc<str>,
    addresses: Arc<Addresses>,
    headers: Headers,
}

impl Client {
    /// Finds the broker and the token as the command line does, and takes up `$TRACEPARENT`.
    pub fn from_environment(purpose: Purpose) -> Result<Self, ConfigError> {
        Self::discover(&Home::locate(None)?, purpose)
    }

    /// As [`from_environment`](Self::from_environment), in a given home.
    pub fn discover(home: &Home, purpose: Purpose) -> Result<Self, ConfigError> {
        let mut client = Self::new(&Config::discover(home, purpose)?)?;
        if let (None, Some(file)) = (variable("COUNTERSIGN_TOKEN"), variable("COUNTERSIGN_TOKEN_FILE")) {
            client = client.renewed_from(file.as_ref());
        }
        Ok(client.in_trace(&variable("TRACEPARENT").unwrap_or_default()))
    }

    /// Call it inside a Tokio runtime.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Self::at(Arc::new(Addresses::new(config)?), &config.url, config.token.expose_secret())
    }

    /// On a channel that many callers can share. `url` only names it in errors.
    pub fn over(channel: Channel, url: &str, token: &str) -> Result<Self, ConfigError> {
        Self::at(Arc::new(channel.into()), url, token)
    }

    /// On the same connection, as another caller.
    pub fn with_token(&self, token: &str) -> Result<Self, ConfigError> {
        Self::at(self.addresses.clone(), &self.url, token)
    }

    fn at(addresses: Arc<Addresses>, url: &str, token: &str) -> Result<Self, ConfigError> {
        let mut authorization: AsciiMetadataValue =
            format!("Bearer {token}").parse().map_err(|_| ConfigError::MalformedToken)?;
        authorization.set_sensitive(true);
        Ok(Self { url: url.into(), addresses, headers: Headers { authorization, token_file: None, traceparent: None } })
    }

    /// The same client, which reads its token from `file` at each call, so that the token can be replaced.
    pub fn renewed_from(mut self, file: &Path) -> Self {
        self.headers.token_file = std::path::absolute(file).ok().map(Into::into);
        self
    }

    /// The same client, with its calls joined to a W3C trace. Empty text is no trace.
    pub fn in_trace(mut self, traceparent: &str) -> Self {
        self.headers.traceparent = traceparent.parse().ok().filter(|_| !traceparent.is_empty());
        self
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn approvals(&self) -> ApprovalServiceClient<Transport> {
        ApprovalServiceClient::new(self.transport()).max_decoding_message_size(REPLY_BYTES_MAX)
    }

    pub fn admin(&self) -> AdminServiceClient<Transport> {
        AdminServiceClient::new(self.transport()).max_decoding_message_size(REPLY_BYTES_MAX)
    }

    pub fn workers(&self) -> WorkerServiceClient<Transport> {
        WorkerServiceClient::new(self.transport()).max_decoding_message_size(REPLY_BYTES_MAX)
    }

    pub fn operations(&self) -> OperationsServiceClient<Transport> {
        OperationsServiceClient::new(self.transport()).max_decoding_message_size(REPLY_BYTES_MAX)
    }

    fn transport(&self) -> Transport {
        InterceptedService::new(self.addresses.channel(), self.headers.clone())
    }

    /// Makes any call that is safe to repeat, and rides out a restart of the broker or an election in its
    /// cluster. [`rpc!`](crate::rpc) is shorter.
    pub async fn call<I: Clone, O, F>(&self, input: I, send: impl Fn(Self, I) -> F) -> Result<O, Error>
    where
        F: Future<Output = Result<Response<O>, Status>>,
    {
        self.call_until(Deadline::usual(), input, send).await
    }

    /// As [`call`](Self::call), giving up at `deadline`.
    pub async fn call_until<I: Clone, O, F>(
        &self,
        deadline: impl Into<Deadline>,
        input: I,
        send: impl Fn(Self, I) -> F,
    ) -> Result<O, Error>
    where
        F: Future<Output = Result<Response<O>, Status>>,
    {
        // Spread out, so that a fleet does not return all at once.
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_max_delay(Duration::from_millis(400));
        let mut pauses = pauses.with_jitter().without_max_times().build();
        let Deadline { unanswered: mut give_up, unready } = deadline.into();
        let mut failure = self.silence();
        loop {
            let turn = self.addresses.turn();
            let Ok(reply) = timeout_at(give_up, send(self.clone(), input.clone())).await else {
                self.addresses.move_on(turn);
                return Err(failure);
            };
            let stated = reply.as_ref().err().and_then(stated_reason);
            match self.reply(reply) {
                Err(error @ Error::Unreachable { .. }) => failure = error,
                reply => return reply,
            }
            if stated == Some(Reason::Unavailable) {
                give_up = unready;
            }
            // A busy broker is well, and connecting again would only add to its load.
            if stated != Some(Reason::Busy) {
                self.addresses.move_on(turn);
            }
            tracing::debug!("trying again: {failure}");
            sleep_until(give_up.min(Instant::now() + pauses.next().unwrap_or_default())).await;
            if give_up <= Instant::now() {
                return Err(failure);
            }
        }
    }

    /// Makes a call that must not be repeated.
    pub async fn call_once<O>(&self, sent: impl Future<Output = Result<Response<O>, Status>>) -> Result<O, Error> {
        self.reply(tokio::time::timeout(CALL_MAX, sent).await.map_err(|_| self.silence())?)
    }

    fn reply<O>(&self, reply: Result<Response<O>, Status>) -> Result<O, Error> {
        reply.map(Response::into_inner).map_err(|status| Error::from_status(&self.url, &status))
    }

    fn silence(&self) -> Error {
        Error::Unreachable { url: self.url.to_string(), cause: "no reply in time".into() }
    }
}

/// Calls an RPC that is safe to repeat: `rpc!(client, approvals.vote, input).await`. A deadline may follow.
#[macro_export]
macro_rules! rpc {
    ($client:expr, $service:ident.$method:ident, $input:expr) => {
        $client.call($input, |client, input| async move { client.$service().$method(input).await })
    };
    ($client:expr, $service:ident.$method:ident, $input:expr, $deadline:expr) => {
        $client.call_until($deadline, $input, |client, input| async move { client.$service().$method(input).await })
    };
}
