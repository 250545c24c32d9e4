//! Jobs and batches of jobs: their storage, their scheduling and their execution.

mod backup;
mod batch;
mod batch_service;
mod data_directory;
mod dispatcher;
mod events;
mod execution;
mod job;
mod metrics;
mod overrides;
mod recovery;
mod repository;
mod result_access;
mod retention;
mod runner;
mod scheduler;
mod service;
mod webhooks;

pub use self::{
    backup::back_up,
    batch::{Batch, BatchRow, BatchSlide, MAX_BATCH_ROWS, RowOutcome, number_repeats},
    events::{Snapshot, Topic},
    job::{Job, JobStatus},
    overrides::{Overrides, is_option_name},
    repository::JobFilter,
    retention::Retention,
    runner::{JobHost, JobRunner},
    service::{JobService, ServiceSettings},
    webhooks::{WebhookSettings, parse_webhook_url},
};
