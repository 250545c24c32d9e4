//! Notifies a URL when a job or a batch ends: signed, retried, and only under the operator's prefixes.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use futures::future::join_all;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, Url, header, redirect};
use sha2::Sha256;
use tokio::time::sleep;

use super::{JobService, repository::Delivery};
use crate::error::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONCURRENT_REQUESTS: usize = 16;
const MAX_URL_BYTES: usize = 2048;
/// The delay doubles from one second, so the last attempt is about 18 hours after the first.
const MAX_ATTEMPTS: u32 = 17;

#[derive(Default)]
pub struct WebhookSettings {
    pub prefixes: Vec<Url>,
    pub secret: String,
}

/// Rejects what a receiver could resolve to another path than the one that is checked here.
pub fn parse_webhook_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| error.to_string())?;
    let path = url.path().to_lowercase();
    let checks = [
        (text.len() <= MAX_URL_BYTES, "it is over the limit of 2,048 bytes"),
        (matches!(url.scheme(), "http" | "https"), "its scheme must be http or https"),
        (url.username().is_empty() && url.password().is_none(), "it must not contain credentials"),
        (
            !["%2f", "%5c", "%25", "%2e", ".."].iter().any(|part| path.contains(part)),
            "its path must not contain `..` or an encoded separator",
        ),
    ];
    checks
        .into_iter()
        .find(|(is_met, _)| !is_met)
        .map_or(Ok(url), |(_, reason)| Err(reason.to_owned()))
}

impl WebhookSettings {
    pub(super) fn check_url(&self, text: &str) -> Result<Url> {
        let create_error = |reason: &str| {
            Error::invalid(format!("`webhook` {text:.200} cannot be used: {reason}"))
        };
        let url = parse_webhook_url(text).map_err(|reason| create_error(&reason))?;
        let is_under = |prefix: &Url| {
            let remainder = url.path().strip_prefix(prefix.path().trim_end_matches('/'));
            prefix.origin() == url.origin()
                && remainder.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.prefixes
            .iter()
            .any(is_under)
            .ok_or_else(|| create_error("it is under no --webhook-prefix of this server"))?;
        Ok(url)
    }

    fn compute_signature(&self, timestamp: u64, body: &str) -> Result<String> {
        let mac =
            Hmac::<Sha256>::new_from_slice(self.secret.as_bytes()).map_err(Error::internal)?;
        Ok(format!(
            "sha256={}",
            hex::encode(mac.chain_update(format!("{timestamp}.{body}")).finalize().into_bytes())
        ))
    }

    async fn send(&self, client: &Client, delivery: &Delivery) -> Result<()> {
        // The prefixes may have changed since the job was submitted.
        let url = self
            .check_url(&delivery.url)
            .map_err(|_| Error::invalid("its URL is under no --webhook-prefix"))?;
        let timestamp = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let request = client
            .post(url)
            .header(header::CONTENT_TYPE, "application/json")
            .header("x-lamella-timestamp", timestamp)
            .header("x-lamella-signature", self.compute_signature(timestamp, &delivery.body)?)
            .body(delivery.body.clone());
        let status =
            request.send().await.map_err(|error| Error::internal(error.without_url()))?.status();
        status
            .is_success()
            .ok_or_else(|| Error::internal(format!("the receiver responded with {status}")))
    }
}

impl JobService {
    /// Fails only if the HTTP client cannot be created.
    pub(super) async fn deliver_webhooks(self: &Arc<Self>) -> Result<!> {
        let prefixes = &self.settings.webhooks.prefixes;
        if prefixes.is_empty() {
            return std::future::pending().await;
        }
        crate::util::install_crypto_provider();
        // A redirect could lead outside the prefixes.
        let mut builder =
            Client::builder().redirect(redirect::Policy::none()).timeout(REQUEST_TIMEOUT);
        if prefixes.iter().all(|prefix| prefix.scheme() == "http") {
            // The machine may have no CA certificates.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(|error| {
            Error::invalid(format!("--webhook-prefix cannot be used: {error:?}"))
        })?;
        loop {
            let deliveries = self
                .with_repository(|repository| {
                    repository.list_due_deliveries(MAX_CONCURRENT_REQUESTS)
                })
                .await;
            let attempts = deliveries
                .into_iter()
                .flatten()
                .map(|delivery| self.attempt_delivery(&client, delivery));
            let outcomes = join_all(attempts).await;
            if outcomes.iter().any(Result::is_err) {
                // The outcome was not recorded, so the same delivery is still due.
                sleep(REQUEST_TIMEOUT).await;
            } else if outcomes.len() < MAX_CONCURRENT_REQUESTS {
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    async fn attempt_delivery(self: &Arc<Self>, client: &Client, delivery: Delivery) -> Result<()> {
        let Delivery { id, attempt_count, .. } = delivery;
        let outcome = self.settings.webhooks.send(client, &delivery).await;
        if let Err(error) = &outcome {
            tracing::warn!(
                event = delivery.body,
                "webhook attempt {} of {MAX_ATTEMPTS} failed: {error}",
                attempt_count + 1
            );
        }
        self.with_repository(move |repository| match outcome {
            Err(_) if attempt_count + 1 < MAX_ATTEMPTS => {
                repository.postpone_delivery(id, Duration::from_secs(1 << attempt_count))
            }
            _ => repository.delete_delivery(id),
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_urls_under_a_prefix_are_accepted() {
        let prefixes = vec![parse_webhook_url("https://lims.example.org/hooks").unwrap()];
        let settings = WebhookSettings { prefixes, secret: String::new() };
        for (url, expected) in [
            ("https://lims.example.org/hooks", true),
            ("https://LIMS.example.org:443/hooks/lamella?case=1", true),
            ("https://lims.example.org/hooks-admin", false),
            ("https://lims.example.org/hooks/../admin", false),
            ("https://lims.example.org/hooks/..%2Fadmin", false),
            ("https://lims.example.org.other.example/hooks", false),
            ("https://lims.example.org@other.example/hooks", false),
            ("https://lims.example.org:8443/hooks", false),
            ("http://lims.example.org/hooks", false),
        ] {
            assert_eq!(settings.check_url(url).is_ok(), expected, "{url}");
        }
        assert!(WebhookSettings::default().check_url("https://lims.example.org/hooks").is_err());
    }
}
