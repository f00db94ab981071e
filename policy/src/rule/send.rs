//! Patterns for message targets and URLs. A URL is matched by its parsed parts, never as text.

use url::Url;

use super::Fit;
use crate::effect::{LOOKUP, Target};
use crate::glob;

#[derive(Debug)]
pub(crate) struct SendPattern {
    method: Option<String>,
    scheme: Option<String>,
    /// A host or, in a pattern with neither method nor scheme, a message target too.
    host: String,
    port: Option<String>,
    path: String,
    /// The pattern as written, if it can match a message target.
    chat: Option<String>,
}

impl SendPattern {
    pub fn parse(text: &str) -> Result<SendPattern, &'static str> {
        let is_method =
            |word: &str| ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", LOOKUP].contains(&word);
        let (method, rest) = match text.split_once(' ') {
            Some((word, rest)) if is_method(&word.to_uppercase()) => (Some(word.to_uppercase()), rest.trim()),
            _ => (None, text),
        };
        let (scheme, rest) =
            rest.split_once("://").map_or((None, rest), |(scheme, rest)| (Some(scheme.to_lowercase()), rest));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let is_port =
            |port: &str| port.parse::<u16>().is_ok() || (port == "*" && (scheme.is_some() || authority.contains('.')));
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if is_port(port) => (host, Some(port.to_owned())),
            _ => (authority, None),
        };
        if scheme.is_some() && (host.is_empty() || host.contains(['@', ' ']) || path.contains(['#', '='])) {
            return Err("write a scheme, a host and at most a path, such as https://api.example.com/v1");
        }
        let host = url::Host::parse(host).map_or(host.to_lowercase(), |host| host.to_string());
        Ok(SendPattern {
            chat: (method.is_none() && scheme.is_none()).then(|| text.to_owned()),
            host: host.trim_end_matches('.').to_owned(),
            path: path.trim_end_matches("**").trim_end_matches('/').to_owned(),
            method,
            scheme,
            port,
        })
    }

    pub fn key(&self) -> Option<&str> {
        self.host
            .split(['.', ':'])
            .filter(|label| !label.is_empty() && glob::is_literal(label))
            .max_by_key(|label| label.len())
    }

    pub fn covers(&self, target: &Target) -> bool {
        match target {
            Target::Chat(chat) => {
                // A list of recipients is not one recipient.
                !chat.contains([',', ';', '\n'])
                    && self.chat.as_ref().is_some_and(|pattern| within(pattern, chat, glob::matches))
            }
            Target::Web { method, url } => {
                let port = url.port_or_known_default().unwrap_or_default().to_string();
                let path = url.path().to_ascii_lowercase();
                self.method.as_ref().is_none_or(|own| own == method)
                    && self.scheme.as_ref().is_none_or(|scheme| glob::matches(scheme, url.scheme()))
                    && glob::matches(&self.host, host(url))
                    && self.port.as_ref().map_or(url.port().is_none() || self.host == "*", |own| glob::matches(own, &port))
                    && within(&self.path, url.path(), glob::matches)
                    // Servers differ on whether these climb out of a directory.
                    && (self.path.is_empty() || !(path.contains("..") || path.contains("%2e")))
            }
            Target::Unclear(_) => false,
        }
    }

    pub fn touches(&self, target: &Target) -> Fit {
        match target {
            Target::Chat(chats) => {
                let fits = |pattern: &String| {
                    chats.split([',', ';', '\n']).any(|chat| within(pattern, chat.trim(), glob::matches_any_case))
                };
                self.chat.as_ref().is_some_and(fits).into()
            }
            Target::Web { url, .. } if !glob::matches(&self.host, host(url)) => Fit::No,
            Target::Web { method, url } => {
                let decoded = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
                let path = crate::path::Path::default().join(&decoded).text();
                let port = url.port_or_known_default().unwrap_or_default().to_string();
                let fits = self.method.as_ref().is_none_or(|own| own == method)
                    && self.port.as_ref().is_none_or(|own| glob::matches(own, &port))
                    && [url.path(), &path].iter().any(|path| within(&self.path, path, glob::matches_any_case));
                fits.into()
            }
            Target::Unclear(_) if self.host.contains(':') && self.chat.is_some() => Fit::No,
            Target::Unclear(_) => Fit::Maybe,
        }
    }
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_end_matches('.')
}

/// Whether `text` is what the pattern names, or lies below it: a thread of the chat, or a page of the directory.
fn within(pattern: &str, text: &str, matches: fn(&str, &str) -> bool) -> bool {
    matches(pattern, text) || matches(&format!("{pattern}/*"), text)
}

/// The words under which a matching pattern would be filed, if the target is clear.
pub(super) fn keys(target: &Target) -> Option<Vec<&str>> {
    match target {
        Target::Chat(chat) => Some(chat.split(['.', ':', '/', ',', ';', '\n']).map(str::trim).collect()),
        Target::Web { url, .. } => Some(host(url).split(['.', ':']).collect()),
        Target::Unclear(_) => None,
    }
}
