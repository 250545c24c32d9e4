//! Describes and renders slides in subprocesses.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use deadpool::managed::Object;
use quick_cache::sync::Cache;
use tokio::{sync::oneshot, task::spawn_blocking, time::sleep};

use super::{ImageRequest, SlideDescription, SubprocessPool, pool::Spawner};
use crate::{
    error::{Error, Result},
    storage::{ImageKey, SlideLocation, is_remote},
    util::files::FileStamp,
};

const DESCRIBER_COUNT: usize = 2;
const RENDERER_COUNT: usize = 4;
const MAX_CACHED_DESCRIPTIONS: usize = 1024;
/// A change of a local slide's main file is noticed at once, and any other after this time.
const DESCRIPTION_LIFETIME: Duration = Duration::from_secs(2);
/// A viewer abandons many tiles, and to finish one is cheaper than to restart its subprocess.
const ABANDONED_REQUEST_TIMEOUT: Duration = Duration::from_millis(500);

/// An object in S3 has no stamp.
type CachedDescription = (Option<FileStamp>, Instant, SlideDescription);

#[derive(Clone)]
pub struct ReaderPool {
    /// Separate, so that a submission never waits for an image.
    describers: SubprocessPool,
    renderers: SubprocessPool,
    descriptions: Arc<Cache<ImageKey, CachedDescription>>,
}

impl ReaderPool {
    pub fn new(stall_timeout: Duration) -> Result<Self> {
        Ok(Self {
            describers: SubprocessPool::new(None, stall_timeout, DESCRIBER_COUNT)?,
            renderers: SubprocessPool::new(None, stall_timeout, RENDERER_COUNT)?,
            descriptions: Arc::new(Cache::new(MAX_CACHED_DESCRIPTIONS)),
        })
    }

    /// Starts one subprocess, so that the first submission does not wait for that.
    pub async fn warm_up(&self) -> Result<()> {
        self.describers.acquire().await.map(drop)
    }

    /// Does not open the slide.
    pub async fn get_version(&self, slide: SlideLocation) -> Result<String> {
        with_reader(&self.describers, |mut reader| async move { reader.get_version(slide).await })
            .await
    }

    pub async fn count_scenes(&self, slide: SlideLocation) -> Result<usize> {
        with_reader(&self.describers, |mut reader| async move { reader.count_scenes(slide).await })
            .await
    }

    pub async fn describe_slide(&self, slide: SlideLocation) -> Result<SlideDescription> {
        with_reader(
            &self.describers,
            |mut reader| async move { reader.describe_slide(slide).await },
        )
        .await
    }

    pub async fn describe_slide_cached(&self, slide: SlideLocation) -> Result<SlideDescription> {
        let path = slide.path.clone();
        let (stamp, key) =
            (spawn_blocking(move || FileStamp::read(&path).ok()).await?, slide.get_image_key());
        if let Some((cached_stamp, time, description)) = self.descriptions.get(&key)
            && stamp == cached_stamp
            && time.elapsed() < DESCRIPTION_LIFETIME
        {
            return Ok(description);
        }
        let description = self.describe_slide(slide).await?;
        if stamp.is_some() || is_remote(&key.0) {
            self.descriptions.insert(key, (stamp, Instant::now(), description.clone()));
        }
        Ok(description)
    }

    /// Returns a JPEG file.
    pub async fn render_image(&self, slide: SlideLocation, image: ImageRequest) -> Result<Vec<u8>> {
        let version = self.describe_slide_cached(slide.clone()).await?.version;
        with_reader(&self.renderers, move |mut reader| async move {
            reader.render_image(slide, version, image).await
        })
        .await
    }

    pub async fn detect_fluorescence(&self, slide: SlideLocation) -> Result<bool> {
        let version = self.describe_slide_cached(slide.clone()).await?.version;
        with_reader(&self.renderers, |mut reader| async move {
            reader.detect_fluorescence(slide, version).await
        })
        .await
    }
}

/// If the returned future is dropped, the subprocess is killed after [`ABANDONED_REQUEST_TIMEOUT`].
async fn with_reader<T: Send + 'static, F>(
    pool: &SubprocessPool,
    send_request: impl FnOnce(Object<Spawner>) -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>> + Send + 'static,
{
    let request = send_request(pool.acquire().await?);
    let (mut sender, receiver) = oneshot::channel();
    tokio::spawn(async move {
        let expire = async {
            sender.closed().await;
            sleep(ABANDONED_REQUEST_TIMEOUT).await;
        };
        let outcome = tokio::select! {
            outcome = request => outcome,
            () = expire => return,
        };
        let _ = sender.send(outcome);
    });
    receiver.await.map_err(Error::internal)?
}
