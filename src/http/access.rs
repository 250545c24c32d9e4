//! The access rules: which host, origin and token a request must have.

#[cfg(test)]
mod tests;

use std::net::IpAddr;

use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri, header, uri::Authority};
use axum_extra::extract::CookieJar;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::{PublicUrl, problem::Problem};

pub(super) const SESSION_COOKIE: &str = "lamella_session";
pub(super) const ROLE_HEADER: HeaderName = HeaderName::from_static("x-lamella-role");

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Role {
    Reader,
    Admin,
}

pub struct AccessPolicy {
    /// The hash of each token, which is also its session cookie. Empty if the server has no token.
    sessions: Vec<(Role, String)>,
    pub(super) allowed_origins: Vec<String>,
    pub(super) public_url: Option<PublicUrl>,
}

impl AccessPolicy {
    pub fn new(
        token: Option<&str>,
        read_token: Option<&str>,
        allowed_origins: Vec<String>,
        public_url: Option<PublicUrl>,
    ) -> Self {
        let tokens = [(Role::Admin, token), (Role::Reader, read_token)].into_iter();
        let sessions =
            tokens.filter_map(|(role, token)| Some((role, hash_token(token?)))).collect();
        Self { sessions, allowed_origins, public_url }
    }

    pub(super) fn create_cors_layer(&self) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(AllowOrigin::list(
                self.allowed_origins.iter().filter_map(|origin| origin.parse().ok()),
            ))
            .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([header::LOCATION, ROLE_HEADER])
    }

    pub(super) fn check_request(
        &self,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
    ) -> Result<(), Problem> {
        let forbid = |detail: String| Err(Problem::new(StatusCode::FORBIDDEN, detail));
        let host = get_header(headers, "host").unwrap_or_default();
        // Against DNS rebinding: a page whose name resolves to 127.0.0.1 still sends that name.
        if self.sessions.is_empty() && !is_loopback(host) {
            return forbid(format!(
                "Host {host:?} is not allowed: without a token the server accepts only localhost; start it with --token to use another name"
            ));
        }
        if !path.starts_with("/v1/") && path != "/metrics" {
            return Ok(());
        }
        if !self.is_origin_allowed(method, headers) {
            return forbid(format!(
                "requests from {} are not allowed; add it to --allow-origin or, if it is this server's proxy, set --public-url",
                get_header(headers, "origin")
                    .map_or("another origin".to_owned(), |origin| format!("the origin {origin}"))
            ));
        }
        let is_read = method.is_safe()
            || (method == Method::POST && (path == "/v1/session" || is_counts_route(path)));
        match self.find_session(headers) {
            None if !self.sessions.is_empty() => Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "this server needs its token; send `Authorization: Bearer TOKEN`",
            )),
            Some((Role::Reader, _)) if !is_read => {
                forbid(format!("the read-only token does not allow {method} on this route"))
            }
            _ => Ok(()),
        }
    }

    /// A bearer token takes precedence over a cookie.
    pub(super) fn find_session(&self, headers: &HeaderMap) -> Option<&(Role, String)> {
        let credentials = headers
            .get_all(header::AUTHORIZATION)
            .into_iter()
            .filter_map(|value| value.to_str().ok()?.split_once(' '));
        let bearer_hashes = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| hash_token(token.trim()));
        let cookie = CookieJar::from_headers(headers)
            .get(SESSION_COOKIE)
            .map(|cookie| cookie.value().to_owned());
        bearer_hashes.chain(cookie).find_map(|offered| {
            self.sessions
                .iter()
                .find(|(_, session)| offered.as_bytes().ct_eq(session.as_bytes()).into())
        })
    }

    fn is_origin_allowed(&self, method: &Method, headers: &HeaderMap) -> bool {
        let get = |name| get_header(headers, name);
        let is_listed = |origin: &str| {
            let public_origin = self.public_url.as_ref().map(|url| &url.origin);
            self.allowed_origins.iter().chain(public_origin).any(|listed| listed == origin)
        };
        match (get("origin"), get("sec-fetch-site")) {
            (_, Some("same-origin")) => true,
            // Another origin's page cannot set X-Forwarded-Host, because its preflight fails.
            (Some(origin), _) => {
                let own_hosts = [get("host"), get("x-forwarded-host")];
                is_listed(origin)
                    || origin
                        .split_once("://")
                        .is_some_and(|(_, authority)| own_hosts.contains(&Some(authority)))
            }
            // Images and links carry no Origin.
            (None, Some("cross-site" | "same-site")) => {
                (method == Method::GET && get("sec-fetch-dest") == Some("document"))
                    || get("referer")
                        .and_then(parse_origin)
                        .is_some_and(|origin| is_listed(&origin))
            }
            (None, _) => true,
        }
    }
}

pub(super) fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// It is a POST only because its query is a body.
fn is_counts_route(path: &str) -> bool {
    matches!(path.split('/').collect::<Vec<_>>()[..], ["", "v1", "jobs", _, "counts"])
}

fn hash_token(token: &str) -> String {
    hex::encode(Sha256::digest(format!("lamella session {token}")))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

/// The scheme, host and port of a URL, as a browser writes them in `Origin`.
pub fn parse_origin(url: &str) -> Option<String> {
    let url: Uri = url.parse().ok()?;
    let origin = format!("{}://{}", url.scheme()?, url.authority()?).to_lowercase();
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    Some(origin.strip_suffix(default_port).unwrap_or(&origin).to_owned())
}
