//! Requests to identity providers and token issuers.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_connect::{SecretFileError, read_secret};
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Limited};
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};
use secrecy::ExposeSecret;

use crate::settings::{is_plain_loopback, is_protected};

const FETCH_MAX: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: usize = 1 << 20;

pub type Failure = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HttpError(String);

pub struct Http {
    ca_file: Option<PathBuf>,
    bearer_file: Option<PathBuf>,
}

impl Http {
    pub fn new(ca_file: Option<&Path>, bearer_file: Option<&Path>) -> Result<Self, SecretFileError> {
        ca_file.iter().chain(&bearer_file).try_for_each(|file| read_secret(file).map(drop))?;
        Ok(Self { ca_file: ca_file.map(Path::to_owned), bearer_file: bearer_file.map(Path::to_owned) })
    }

    /// Reads both files each time, since Kubernetes replaces them.
    pub async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Failure> {
        #[expect(deprecated, reason = "ring is the one provider that is built in")]
        let _installed_already = rustls::crypto::ring::default_provider().install_default();
        let request = reqwest::Request::try_from(request)?;
        if !is_protected(request.url().as_str()) {
            return Err(format!("{} is not an https URL", request.url()).into());
        }
        let mut client = reqwest::Client::builder().timeout(FETCH_MAX);
        client = match is_plain_loopback(request.url()) {
            true => client.no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([]),
            false => client.https_only(true),
        };
        if let Some(file) = &self.ca_file {
            let bundle = read_secret(file)?;
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(bundle.expose_secret().as_bytes())?);
        }
        let mut request = reqwest::RequestBuilder::from_parts(client.build()?, request);
        if let Some(file) = &self.bearer_file {
            request = request.bearer_auth(read_secret(file)?.expose_secret());
        }
        let (head, body) = axum::http::Response::from(request.send().await?).into_parts();
        Ok(HttpResponse::from_parts(head, Limited::new(body, REPLY_BYTES_MAX).collect().await?.to_bytes().into()))
    }
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = HttpError;
    type Future = BoxFuture<'c, Result<HttpResponse, HttpError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async { self.send(request).await.map_err(|failure| HttpError(root_cause(&*failure))) })
    }
}

pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
