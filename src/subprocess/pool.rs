//! Pools of idle subprocesses, so that a request does not wait for one to start.

use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};

use super::SubprocessClient;
use crate::{
    error::{Error, Result},
    model::EngineSettings,
};

pub struct Spawner {
    engine: Option<EngineSettings>,
    stall_timeout: Duration,
}

impl managed::Manager for Spawner {
    type Type = SubprocessClient;
    type Error = Error;

    async fn create(&self) -> Result<SubprocessClient> {
        let mut client = SubprocessClient::spawn(self.stall_timeout)?;
        if let Some(engine) = &self.engine {
            client.start_engine(engine).await?;
        }
        Ok(client)
    }

    async fn recycle(&self, client: &mut SubprocessClient, _: &Metrics) -> RecycleResult<Error> {
        client.is_usable().ok_or_else(|| RecycleError::message("the subprocess has exited"))
    }
}

#[derive(Clone)]
pub struct SubprocessPool(managed::Pool<Spawner>);

impl SubprocessPool {
    /// Without `engine`, its subprocesses can only describe and render slides.
    pub fn new(
        engine: Option<EngineSettings>,
        stall_timeout: Duration,
        max_size: usize,
    ) -> Result<Self> {
        // The most recently used subprocess has the warmest caches.
        let builder =
            managed::Pool::builder(Spawner { engine, stall_timeout }).queue_mode(QueueMode::Lifo);
        builder.max_size(max_size).build().map(Self).map_err(Error::internal)
    }

    pub async fn acquire(&self) -> Result<Object<Spawner>> {
        self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            error => Error::internal(error),
        })
    }

    /// Frees the memory of all but `count` idle subprocesses.
    pub fn trim_idle(&self, count: usize) {
        let mut indices = 0..;
        self.0.retain(|_, _| indices.next() < Some(count));
    }
}
