//! `lamella serve`.

use std::{
    ffi::OsString,
    net::SocketAddr,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use clap::builder::NonEmptyStringValueParser;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{StallTimeout, listen_for_stop_signal, worker::TaskQueue};
use crate::{
    cluster::ClusterClient,
    error::Error,
    http::{self, AccessPolicy, ConnectionLimits, PublicUrl},
    jobs::{JobService, Retention, ServiceSettings, WebhookSettings, parse_webhook_url},
    model::EngineSettings,
    review::ReviewStore,
    storage::SlideRoots,
};

/// How long downloads may continue after a stop signal.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Serve {
    /// The directories and s3://BUCKET/PREFIX URLs that hold slides; nothing outside them is opened
    #[arg(long, env = "LAMELLA_SLIDES", value_name = "DIR", required = true, num_args = 1..)]
    slides: Vec<PathBuf>,

    /// The data directory, which stores jobs and results
    #[arg(long, env = "LAMELLA_DATA", value_name = "DIR", default_value = "lamella-data")]
    data: PathBuf,

    /// The address to listen on; any but loopback needs a token
    #[arg(long, env = "LAMELLA_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: String,

    /// The bearer token that clients must send; prefer the variable, which `ps` does not show
    #[arg(long, env = "LAMELLA_TOKEN", hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    token: Option<String>,

    /// A second token, which can view and download but change nothing
    #[arg(long, env = "LAMELLA_READ_TOKEN", value_name = "TOKEN", hide_env_values = true, requires = "token", value_parser = NonEmptyStringValueParser::new())]
    read_token: Option<String>,

    /// The URL that clients use behind a reverse proxy, such as https://lab.example.org/lamella
    #[arg(long, env = "LAMELLA_PUBLIC_URL", value_name = "URL")]
    public_url: Option<PublicUrl>,

    /// Origins whose pages may call the API and frame the viewer, such as https://viewer.example.org
    #[arg(long, env = "LAMELLA_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',', value_parser = parse_origin)]
    allow_origin: Vec<String>,

    /// How many jobs may wait before new ones get a 429
    #[arg(long, env = "LAMELLA_QUEUE_LIMIT", value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    queue_limit: u32,

    /// The limit of open connections
    #[arg(long, env = "LAMELLA_MAX_CONNECTIONS", value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,

    /// Close a connection whose client sends or reads nothing for this long; headers get a quarter of it
    #[arg(long, env = "LAMELLA_CLIENT_TIMEOUT", value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    client_timeout: u32,

    /// Delete jobs and their results this many days after they end [default: never]
    #[arg(long, env = "LAMELLA_RETAIN_DAYS", value_name = "DAYS", value_parser = parse_positive_number)]
    retain_days: Option<f64>,

    /// Delete the least recently used results and their jobs above this total size [default: no limit]
    #[arg(long, env = "LAMELLA_RETAIN_GIGABYTES", value_name = "GB", value_parser = parse_positive_number)]
    retain_gigabytes: Option<f64>,

    /// The URL prefixes under which a job's or a batch's `webhook` may be
    #[arg(long, env = "LAMELLA_WEBHOOK_PREFIX", value_name = "URL", value_delimiter = ',', requires = "webhook_secret", value_parser = parse_webhook_url)]
    webhook_prefix: Vec<reqwest::Url>,

    /// The key that signs webhooks; prefer the variable, which `ps` does not show
    #[arg(long, env = "LAMELLA_WEBHOOK_SECRET", value_name = "SECRET", hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    webhook_secret: Option<String>,

    /// Distribute the analysis to `lamella worker` processes, through the Temporal server at this address
    #[arg(long, env = "LAMELLA_TEMPORAL", value_name = "ADDRESS")]
    temporal: Option<String>,

    #[command(flatten)]
    task_queue: TaskQueue,

    /// How many jobs the workers run concurrently
    #[arg(long, env = "LAMELLA_CLUSTER_JOBS", value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    cluster_jobs: u8,

    #[command(flatten)]
    stall_timeout: StallTimeout,

    #[command(flatten)]
    engine: EngineSettings,
}

/// Splits at each colon, except that of a URL.
fn split_roots(list: &Path) -> Vec<PathBuf> {
    let mut roots: Vec<Vec<u8>> = Vec::new();
    for part in list.as_os_str().as_bytes().split(|byte| *byte == b':') {
        let is_scheme = |root: &[u8]| root.iter().all(u8::is_ascii_alphanumeric);
        match roots.last_mut() {
            Some(root) if part.starts_with(b"//") && is_scheme(root) => {
                root.extend([b":", part].concat())
            }
            _ => roots.push(part.to_vec()),
        }
    }
    roots.into_iter().map(|root| OsString::from_vec(root).into()).collect()
}

fn parse_origin(text: &str) -> Result<String, &'static str> {
    http::parse_origin(text)
        .ok_or("expected a scheme and a host, such as https://viewer.example.org")
}

fn parse_positive_number(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| *number > 0.0 && number.is_finite())
        .ok_or("expected a number above 0")
}

impl Serve {
    pub async fn run(self) -> Result<(), Error> {
        if self.read_token.is_some() && self.read_token == self.token {
            return Err(Error::invalid("--read-token must differ from --token"));
        }
        let create_listen_error =
            |reason: String| Error::invalid(format!("cannot listen on {}: {reason}", self.listen));
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(&self.listen)
            .await
            .map_err(|error| create_listen_error(format!("{error}; give --listen as HOST:PORT")))?
            .collect();
        if self.token.is_none() && !addresses.iter().all(|address| address.ip().is_loopback()) {
            return Err(create_listen_error(
                "beyond loopback the server needs a token; set LAMELLA_TOKEN or --token".to_owned(),
            ));
        }
        let cluster = match self.temporal {
            Some(address) => Some(Arc::new(
                ClusterClient::connect(self.task_queue.into_settings(address)).await?,
            )),
            None => None,
        };
        let jobs = JobService::open(ServiceSettings {
            data_directory: self.data.clone(),
            roots: SlideRoots::new(&Vec::from_iter(
                self.slides.iter().flat_map(|list| split_roots(list)),
            ))?,
            engine: EngineSettings {
                is_remote: cluster.is_some(),
                data_directory: Some(self.data),
                ..self.engine
            },
            concurrency: if cluster.is_some() { self.cluster_jobs.into() } else { 1 },
            cluster,
            queue_limit: self.queue_limit as usize,
            stall_timeout: self.stall_timeout.to_duration(),
            retention: Retention {
                max_age_seconds: self.retain_days.map(|days| days * 86_400.0),
                max_result_bytes: self.retain_gigabytes.map(|gigabytes| (gigabytes * 1e9) as u64),
            },
            webhooks: WebhookSettings {
                prefixes: self.webhook_prefix,
                secret: self.webhook_secret.unwrap_or_default(),
            },
        })?;
        let review = ReviewStore::open(&jobs.settings.data_directory)?;
        let listener = TcpListener::bind(&addresses[..]).await.map_err(|error| {
            create_listen_error(format!("{error}; choose another address with --listen"))
        })?;
        let stop_signal = listen_for_stop_signal()?;
        println!("Lamella is listening on http://{}", listener.local_addr()?);

        let shutdown = CancellationToken::new();
        let access = AccessPolicy::new(
            self.token.as_deref(),
            self.read_token.as_deref(),
            self.allow_origin,
            self.public_url,
        );
        let router = http::create_router(Arc::clone(&jobs), review, access, shutdown.clone());
        let limits = ConnectionLimits {
            max_count: self.max_connections.into(),
            client_timeout: Duration::from_secs(self.client_timeout.into()),
        };
        let server =
            tokio::spawn(http::serve_connections(listener, router, limits, shutdown.clone()));
        let outcome = tokio::select! {
            Err(error) = jobs.run() => Err(error),
            () = stop_signal => Ok(()),
        };
        tracing::info!("stopping; unfinished jobs resume at the next start");
        shutdown.cancel();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE_PERIOD, server).await;
        outcome
    }
}
