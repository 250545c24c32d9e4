//! Prometheus metrics of the queue, the analysis and the data directory.

use std::sync::{Arc, atomic::AtomicU64};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use strum::VariantArray;

use super::{JobService, JobStatus};
use crate::error::Result;

type Label = [(&'static str, &'static str); 1];

pub struct JobMetrics {
    pub(super) tissue_area: Counter<f64, AtomicU64>,
    queue_wait: Family<Label, Histogram>,
    job_counts: Family<Label, Gauge>,
    result_bytes: Gauge,
    free_bytes: Gauge,
}

impl Default for JobMetrics {
    fn default() -> Self {
        Self {
            tissue_area: Counter::default(),
            queue_wait: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.1, 4.0, 10))
            }),
            job_counts: Family::default(),
            result_bytes: Gauge::default(),
            free_bytes: Gauge::default(),
        }
    }
}

impl JobMetrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("jobs", "Stored jobs", self.job_counts.clone());
        registry.register(
            "tissue_mm2",
            "Tissue area analysed, without cached results",
            self.tissue_area.clone(),
        );
        registry.register_with_unit(
            "queue_wait",
            "Time from queued to running",
            Unit::Seconds,
            self.queue_wait.clone(),
        );
        registry.register_with_unit(
            "results",
            "Size of the stored results",
            Unit::Bytes,
            self.result_bytes.clone(),
        );
        registry.register_with_unit(
            "disk_free",
            "Free space of the data directory",
            Unit::Bytes,
            self.free_bytes.clone(),
        );
    }

    pub(super) fn observe_queue_wait(&self, is_batch_job: bool, seconds: f64) {
        let queue = if is_batch_job { "batch" } else { "interactive" };
        self.queue_wait.get_or_create(&[("queue", queue)]).observe(seconds);
    }
}

impl JobService {
    pub async fn update_gauges(self: &Arc<Self>) -> Result<()> {
        for &status in JobStatus::VARIANTS {
            let count =
                self.with_repository(move |repository| repository.count_jobs(status)).await?;
            self.metrics.job_counts.get_or_create(&[("status", status.as_str())]).set(count as i64);
        }
        self.run_blocking(|Self { metrics, directory, .. }| {
            metrics.result_bytes.set(directory.sum_result_bytes()? as i64);
            metrics.free_bytes.set(directory.get_free_bytes().unwrap_or_default() as i64);
            Ok(())
        })
        .await
    }
}
