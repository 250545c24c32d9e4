//! The admission rule: which queued job may start beside the running ones.
//!
//! Jobs run in order, each on all cores. A job under half the cost of every running one starts
//! beside them, so a short job never waits for a long one, and a long one is never starved.
//!
//! Jobs of batches are invisible to that rule, and use the capacity that interactive jobs leave.

use std::time::Duration;

/// How long a batch job continues beside an interactive one, so that a short one costs it no work.
pub(super) const PREEMPTION_DELAY: Duration = Duration::from_secs(2);

/// How many jobs may run beyond the concurrency.
pub(super) const MAX_OVERTAKING_JOBS: usize = 2;

/// A job may start if its cost is under the returned limit. `concurrency` jobs start whatever their cost.
pub(super) fn get_cost_limit(running_costs: &[f64], concurrency: usize) -> Option<f64> {
    match running_costs.len().checked_sub(concurrency) {
        None => Some(f64::MAX),
        Some(..MAX_OVERTAKING_JOBS) => running_costs.iter().map(|cost| cost / 2.0).reduce(f64::min),
        Some(_) => None,
    }
}

/// How many batch jobs may run. A cluster's workers give priority to interactive jobs by themselves.
pub(super) fn get_batch_capacity(
    interactive_count: usize,
    concurrency: usize,
    has_cluster: bool,
) -> usize {
    if has_cluster { concurrency } else { concurrency.saturating_sub(interactive_count) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_under_half_of_every_running_one_overtakes() {
        assert_eq!(get_cost_limit(&[], 1), Some(f64::MAX));
        assert_eq!(get_cost_limit(&[40.0], 1), Some(20.0));
        assert_eq!(get_cost_limit(&[40.0, 6.0], 1), Some(3.0));
        assert_eq!(get_cost_limit(&[40.0, 6.0, 1.0], 1), None);
    }

    #[test]
    fn batch_job_yields_the_machine_to_an_interactive_job() {
        assert_eq!([0, 1, 3].map(|count| get_batch_capacity(count, 1, false)), [1, 0, 0]);
        assert_eq!(get_batch_capacity(6, 4, true), 4);
    }

    #[test]
    fn cluster_takes_jobs_of_any_cost_up_to_its_concurrency() {
        assert_eq!(get_cost_limit(&[1.0, 1.0], 3), Some(f64::MAX));
        assert_eq!(get_cost_limit(&[8.0, 4.0, 6.0], 3), Some(2.0));
    }
}
