//! Requests to S3, on a runtime of their own, so that any thread may wait for one.

use std::{
    collections::HashMap,
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Mutex, OnceLock},
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::{
    ClientConfigKey, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key},
    path::Path as ObjectKey,
};
use tokio::{runtime::Runtime, sync::Semaphore};
use tokio_util::bytes::Bytes;

use super::{
    Object, SCHEME,
    error::{convert_error, create_change_error, describe},
    split_url,
};
use crate::{
    error::{Error, ErrorKind, Result},
    util::{install_crypto_provider, lock},
};

/// Two attempts that time out after the default 30 s are retried, within the default stall timeout.
const RETRY_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_CONCURRENT_READS: usize = 32;

static HEARTBEAT: OnceLock<fn()> = OnceLock::new();

/// `send_heartbeat` is called during a download or a wait that may outlast the stall timeout.
pub fn set_heartbeat(send_heartbeat: fn()) {
    HEARTBEAT.get_or_init(|| send_heartbeat);
}

pub(super) fn send_heartbeat() {
    HEARTBEAT.get().inspect(|send| send());
}

/// A request in progress.
#[derive(Clone)]
pub(super) struct Pending<T>(Arc<OnceLock<Result<T>>>);

impl<T: Clone + Send + Sync + 'static> Pending<T> {
    pub fn spawn(request: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
            Ok(tokio::runtime::Builder::new_multi_thread()
                .worker_threads(2)
                .enable_all()
                .build()?)
        });
        let runtime = match &*RUNTIME {
            Ok(runtime) => runtime,
            Err(error) => return Self(Arc::new(Err(error.clone()).into())),
        };
        let cell = Arc::new(OnceLock::new());
        let pending = Self(Arc::clone(&cell));
        runtime.spawn(async move {
            let outcome = std::panic::AssertUnwindSafe(request).catch_unwind().await;
            cell.set(outcome.unwrap_or_else(|_| Err(Error::internal("an S3 request panicked"))))
        });
        pending
    }

    pub fn wait(&self) -> Result<T> {
        self.0.wait().clone()
    }

    pub fn has_failed(&self) -> bool {
        self.0.get().is_some_and(Result::is_err)
    }
}

/// Rejects settings with which a request would fail slowly or obscurely.
fn configure(builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let get_value = |key| builder.get_config_value(&key).filter(|value| !value.is_empty());
    let is_enabled = |key| {
        get_value(key)
            .is_some_and(|value| ["1", "true", "on", "yes", "y"].contains(&&*value.to_lowercase()))
    };
    let has_both = |first, second| get_value(first).is_some() && get_value(second).is_some();
    // Without any of these, object_store would query the EC2 metadata address until it times out.
    let has_web_identity = has_both(Key::WebIdentityTokenFile, Key::RoleArn);
    let has_credentials = has_both(Key::AccessKeyId, Key::SecretAccessKey)
        || has_web_identity
        || get_value(Key::ContainerCredentialsRelativeUri).is_some()
        || has_both(Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile)
        || get_value(Key::MetadataEndpoint).is_some()
        || is_enabled(Key::SkipSignature);
    if !has_credentials {
        return Err(Error::invalid(
            "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_METADATA_ENDPOINT for an EC2 instance's role, or AWS_SKIP_SIGNATURE=true for a public bucket",
        ));
    }
    let endpoint = get_value(Key::S3Endpoint).or_else(|| get_value(Key::Endpoint));
    let is_http = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    if is_http && !is_enabled(Key::Client(ClientConfigKey::AllowHttp)) {
        return Err(Error::invalid(
            "the S3 endpoint is not encrypted; use https:// in AWS_ENDPOINT_URL, or set AWS_ALLOW_HTTP=true",
        ));
    }
    let builder =
        builder.with_retry(RetryConfig { retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() });
    Ok(match is_http && !has_web_identity {
        // The machine may have no CA certificates.
        true => builder.with_config(Key::Client(ClientConfigKey::NoSystemCertificates), "true"),
        false => builder,
    })
}

/// An object or a prefix, with the client of its bucket.
struct Target {
    store: AmazonS3,
    bucket: String,
    key: ObjectKey,
    url: PathBuf,
}

impl Target {
    fn new(url: &Path) -> Result<Self> {
        static STORES: LazyLock<Mutex<HashMap<String, AmazonS3>>> = LazyLock::new(Mutex::default);
        let (bucket, key) = split_url(url).ok_or_else(|| Error::internal("expected an S3 URL"))?;
        let key = ObjectKey::parse(key).map_err(|error| convert_error(url, error.into()))?;
        let mut stores = lock(&STORES);
        if !stores.contains_key(bucket) {
            install_crypto_provider();
            let store = configure(AmazonS3Builder::from_env())?.with_bucket_name(bucket).build();
            let store = store.map_err(|error| {
                Error::invalid(format!("the AWS_ variables cannot be used: {}", describe(&error)))
            })?;
            stores.insert(bucket.to_owned(), store);
        }
        Ok(Self { store: stores[bucket].clone(), bucket: bucket.to_owned(), key, url: url.into() })
    }

    fn to_url(&self, key: &ObjectKey) -> PathBuf {
        format!("{SCHEME}{}/{key}", self.bucket).into()
    }

    fn to_object(&self, meta: ObjectMeta) -> Arc<Object> {
        let path = self.to_url(&meta.location);
        let etag = meta.e_tag.as_deref().unwrap_or_default().trim_matches('"');
        let digest = etag.split('-').next().unwrap_or_default();
        // Some servers derive an ETag from the time of writing, so that two objects can share one.
        let version = match digest.len() == 32 && hex::decode(digest).is_ok() {
            true => format!("{etag} {}", meta.size),
            false => format!("{etag} {} {} {path:?}", meta.size, meta.last_modified.timestamp()),
        };
        Arc::new(Object { path, size: meta.size, etag: meta.e_tag, version: version.into() })
    }
}

/// Waits for `request`.
fn send<T: Clone + Send + Sync + 'static>(
    url: &Path,
    request: impl for<'a> FnOnce(&'a Target) -> futures::future::BoxFuture<'a, object_store::Result<T>>
    + Send
    + 'static,
) -> Result<T> {
    let target = Target::new(url)?;
    Pending::spawn(async move {
        request(&target).await.map_err(|error| convert_error(&target.url, error))
    })
    .wait()
}

pub(super) fn find_object(url: &Path) -> Result<Option<Arc<Object>>> {
    let outcome = send(url, |target| {
        async { Ok(target.to_object(target.store.head(&target.key).await?)) }.boxed()
    });
    match outcome {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The objects and the prefixes directly under `url`.
pub(super) fn list_children(url: &Path) -> Result<(Vec<Arc<Object>>, Vec<PathBuf>)> {
    send(url, |target| {
        async {
            let listing = target.store.list_with_delimiter(Some(&target.key)).await?;
            // Consoles mark a directory with an empty object of its name.
            let objects = listing.objects.into_iter().filter(|meta| meta.location != target.key);
            Ok((
                objects.map(|meta| target.to_object(meta)).collect(),
                listing.common_prefixes.iter().map(|prefix| target.to_url(prefix)).collect(),
            ))
        }
        .boxed()
    })
}

/// The objects at any depth under `url` that are not empty, and that `filter` accepts.
pub fn list_recursively(url: &Path, filter: fn(&Path) -> bool) -> Result<Vec<Arc<Object>>> {
    send(url, move |target| {
        let objects = target.store.list(Some(&target.key)).map_ok(|meta| target.to_object(meta));
        objects
            .try_filter(move |object| std::future::ready(object.size > 0 && filter(&object.path)))
            .try_collect()
            .boxed()
    })
}

/// Fails unless `url` can be listed, and is not the name of an object.
pub(in crate::storage) fn check_prefix(url: &Path) -> Result<()> {
    let is_empty = send(url, |target| {
        async { Ok(target.store.list(Some(&target.key)).next().await.transpose()?.is_none()) }
            .boxed()
    })?;
    let has_key = split_url(url).is_some_and(|(_, key)| !key.is_empty());
    if is_empty && has_key && find_object(url).ok().flatten().is_some_and(|object| object.size > 0)
    {
        return Err(Error::invalid(format!("{} is an object, not a prefix", url.display())));
    }
    Ok(())
}

/// `range` lies within the object.
pub(super) fn start_read(object: &Arc<Object>, range: Range<u64>) -> Pending<Bytes> {
    static PERMITS: Semaphore = Semaphore::const_new(MAX_CONCURRENT_READS);
    let object = Arc::clone(object);
    Pending::spawn(async move {
        let (_permit, target) = (PERMITS.acquire().await, Target::new(&object.path)?);
        let convert = |error| convert_error(&object.path, error);
        let options = GetOptions {
            if_match: object.etag.clone(),
            range: Some(range.clone().into()),
            ..GetOptions::default()
        };
        let response = target.store.get_opts(&target.key, options).await.map_err(convert)?;
        // A server may ignore If-Match.
        if target.to_object(response.meta.clone()).version != object.version {
            return Err(create_change_error(&object.path));
        }
        let bytes = response.bytes().await.map_err(convert)?;
        (bytes.len() as u64 == range.end - range.start).ok_or_else(|| {
            let message = format!("S3 sent {} bytes for the range {range:?}", bytes.len());
            Error::new(ErrorKind::Unavailable, message)
        })?;
        Ok(bytes)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It builds no client, and so sends nothing.
    #[test]
    fn missing_credentials_and_plain_http_are_rejected() {
        let builder = AmazonS3Builder::new().with_endpoint("http://127.0.0.1:1");
        let with_key_id = builder.clone().with_access_key_id("id");
        let with_keys = with_key_id.clone().with_secret_access_key("secret");
        let get_message = |builder| configure(builder).err().map(|error| error.message);
        assert!(get_message(builder.clone()).unwrap().contains("needs credentials"));
        assert!(get_message(with_key_id).unwrap().contains("AWS_SECRET_ACCESS_KEY"));
        assert!(get_message(with_keys.clone()).unwrap().contains("AWS_ALLOW_HTTP"));
        assert_eq!(get_message(with_keys.with_allow_http(true)), None);
        assert_eq!(get_message(builder.with_skip_signature(true).with_allow_http(true)), None);
    }
}
