//! Calls to Slack's Web API.

use std::sync::atomic::AtomicBool;

use reqwest::StatusCode;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::error::{SendError, SendResult};
use crate::platform::http::{error_text, fetch};
use crate::platform::json::Json;

const TRANSIENT_ERRORS: [&str; 5] = ["internal_error", "fatal_error", "service_unavailable", "request_timeout", ""];

pub struct Api {
    pub http: reqwest::Client,
    pub url: String,
    pub bot_token: SecretString,
    /// Set once a payload shows that the app is in an Enterprise Grid.
    pub is_in_grid: AtomicBool,
}

impl Api {
    pub async fn call(&self, method: &str, body: &Value) -> SendResult<Value> {
        self.call_with(&self.bot_token, method, body).await
    }

    pub async fn call_with(&self, token: &SecretString, method: &str, body: &Value) -> SendResult<Value> {
        let request = self.http.post(format!("{}/{method}", self.url)).bearer_auth(token.expose_secret());
        let response = fetch(request.header("content-type", "application/json; charset=utf-8").json(body)).await?;
        match response.body.text("/error") {
            _ if response.body.at("/ok") == true => Ok(response.body),
            error if error == "ratelimited" || response.status == StatusCode::TOO_MANY_REQUESTS => {
                Err(response.rate_limited("retry-after"))
            }
            error if TRANSIENT_ERRORS.contains(&error) => Err(SendError::Outage(error_text("Slack", error))),
            error => Err(SendError::Refused(error_text("Slack", error))),
        }
    }
}
