//! The handlers, one file for each resource.

pub(super) mod batches;
pub(super) mod jobs;
pub(super) mod models;
pub(super) mod overview;
pub(super) mod pages;
mod requests;
pub(super) mod results;
pub(super) mod review;
pub(super) mod slides;
