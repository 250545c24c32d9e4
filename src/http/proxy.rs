//! The URL that clients see behind a reverse proxy.

use std::str::FromStr;

use axum::http::{HeaderMap, Uri};

use super::{AppState, access::get_header, parse_origin};

#[derive(Clone, Debug)]
pub struct PublicUrl {
    pub(super) origin: String,
    /// Without a trailing slash.
    path_prefix: String,
}

impl FromStr for PublicUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (origin, url) = parse_origin(text)
            .zip(text.parse::<Uri>().ok())
            .ok_or("expected a URL such as https://lab.example.org/lamella")?;
        Ok(Self { origin, path_prefix: url.path().trim_end_matches('/').to_owned() })
    }
}

pub(super) fn is_https(state: &AppState, headers: &HeaderMap) -> bool {
    let public_origin = state.access.public_url.as_ref().map(|url| &*url.origin);
    let schemes =
        [get_header(headers, "origin"), get_header(headers, "x-forwarded-proto"), public_origin];
    schemes.into_iter().flatten().next().is_some_and(|text| text.starts_with("https"))
}

/// The value of `Location` for one of this server's routes.
pub(super) fn create_location(state: &AppState, headers: &HeaderMap, route: &str) -> String {
    // Browsers read `//` and `/\` as the start of another host.
    let forwarded_prefix = get_header(headers, "x-forwarded-prefix").filter(|prefix| {
        prefix.starts_with('/') && !prefix.starts_with("//") && !prefix.contains(['\\', '\t'])
    });
    let prefix = state.access.public_url.as_ref().map(|url| &*url.path_prefix).or(forwarded_prefix);
    format!("{}{route}", prefix.unwrap_or_default().trim_end_matches('/'))
}
