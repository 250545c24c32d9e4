use std::fs;

use super::*;
use crate::{jobs::BatchRow, subprocess::ResultIdentity};

const ANY_COST: Queue = Queue::Interactive { cost_limit: f64::MAX };
const KEY: &str = "0123456789abcdef0123456789abcdef";

fn insert_job(repository: &mut JobRepository, cost: f64) -> Result<Uuid> {
    let job = NewJob {
        slide: "a.svs".to_owned(),
        path: "/slides/a.svs".into(),
        options: Options::default(),
        options_json: "{}".to_owned(),
        has_region: false,
        webhook: None,
        batch_id: None,
        cost,
    };
    Ok(repository.insert_job(&job, 3)?.id)
}

/// Returns the job's id and its result file.
fn start_job(repository: &mut JobRepository) -> (Uuid, PathBuf) {
    let id = insert_job(repository, 1.0).unwrap();
    assert_eq!(repository.claim_job(ANY_COST).unwrap().unwrap().id, id);
    let identity = ResultIdentity { cache_key: KEY.to_owned(), slide_version: "1".to_owned() };
    let result_file = repository.attach_result(id, Path::new("/slides/a.svs"), &identity).unwrap();
    fs::write(&result_file, "").unwrap();
    (id, result_file)
}

#[test]
fn oldest_job_under_the_cost_limit_is_claimed_and_the_queue_is_bounded() {
    let directory = tempfile::tempdir().unwrap();
    let mut repository = JobRepository::open(directory.path()).unwrap();
    let ids = [9.0, 2.0, 1.0].map(|cost| insert_job(&mut repository, cost).unwrap());
    assert_eq!(insert_job(&mut repository, 1.0).unwrap_err().kind, ErrorKind::QueueFull);
    let claim = |cost_limit| {
        repository.claim_job(Queue::Interactive { cost_limit }).unwrap().map(|job| job.id)
    };
    assert_eq!([1.0, 3.0, f64::MAX].map(claim), [None, Some(ids[1]), Some(ids[0])]);
}

#[test]
fn running_job_is_requeued_with_its_progress_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let mut repository = JobRepository::open(directory.path()).unwrap();
    let (id, _) = start_job(&mut repository);
    repository.set_progress(id, 0.5, false).unwrap();
    assert!(repository.get_job(id).unwrap().layers.is_empty());
    repository.set_progress(id, 0.25, true).unwrap();
    drop(repository);
    let job = JobRepository::open(directory.path()).unwrap().get_job(id).unwrap();
    assert_eq!((job.status, job.progress, job.layers.len()), (JobStatus::Queued, 0.5, 3));
}

#[test]
fn terminal_status_is_never_overwritten() {
    let directory = tempfile::tempdir().unwrap();
    let mut repository = JobRepository::open(directory.path()).unwrap();
    let (cancelled, _) = start_job(&mut repository);
    repository.cancel_job(cancelled).unwrap();
    repository.finish_job(cancelled, &Err(Error::invalid("late"))).unwrap();
    assert_eq!(repository.get_job(cancelled).unwrap().status, JobStatus::Cancelled);

    let (failed, _) = start_job(&mut repository);
    repository.finish_job(failed, &Err(Error::invalid("bad slide"))).unwrap();
    assert_eq!(repository.cancel_job(failed).unwrap_err().kind, ErrorKind::Conflict);
    assert_eq!(repository.get_job(failed).unwrap().error.unwrap(), "bad slide");
}

#[test]
fn timeout_keeps_the_stored_blocks_and_another_error_removes_them() {
    for (kind, is_kept) in [(ErrorKind::Timeout, true), (ErrorKind::Unavailable, false)] {
        let directory = tempfile::tempdir().unwrap();
        let mut repository = JobRepository::open(directory.path()).unwrap();
        let (id, result_file) = start_job(&mut repository);
        repository.finish_job(id, &Err(Error::new(kind, "failed"))).unwrap();
        assert_eq!(result_file.exists(), is_kept);
    }
}

#[test]
fn shared_result_is_removed_with_its_last_job() {
    let directory = tempfile::tempdir().unwrap();
    let mut repository = JobRepository::open(directory.path()).unwrap();
    let [(first, result_file), (second, _)] = [(); 2].map(|()| start_job(&mut repository));
    repository.delete_jobs(&[first]).unwrap();
    assert!(result_file.exists());
    repository.delete_jobs(&[second]).unwrap();
    assert!(!result_file.exists());
}

#[test]
fn lost_job_table_is_rebuilt_and_no_result_is_removed() {
    let directory = tempfile::tempdir().unwrap();
    let mut repository = JobRepository::open(directory.path()).unwrap();
    let (id, result_file) = start_job(&mut repository);
    let unrecorded_file = repository.directory.results.get_path(&"f".repeat(32));
    fs::write(&unrecorded_file, "").unwrap();
    drop(repository);
    fs::write(directory.path().join("jobs.sqlite"), "").unwrap();

    let repository = JobRepository::open(directory.path()).unwrap();
    assert!(result_file.exists() && unrecorded_file.exists());
    assert_eq!(repository.get_job(id).unwrap().slide, "a.svs");
    assert_eq!(repository.list_job_ids(&JobFilter::default(), &[], 10, 0).unwrap().len(), 2);
}

#[test]
fn batch_counts_follow_its_jobs_and_each_end_queues_one_webhook() {
    let directory = tempfile::tempdir().unwrap();
    let mut repository = JobRepository::open(directory.path()).unwrap();
    let id = repository
        .insert_batch(
            &vec![BatchRow::default(); 4],
            &Options::default(),
            Some("https://example.org/"),
        )
        .unwrap();
    let get_state = |repository: &JobRepository| {
        let batch = repository.get_batch(id, 1).unwrap();
        (
            batch.status,
            batch.counts.queued,
            batch.counts.failed,
            repository.list_due_deliveries(9).unwrap().len(),
        )
    };
    // Its jobs neither fill the interactive queue nor are claimed from it.
    assert!(
        repository.check_queue_capacity(1).is_ok()
            && repository.claim_job(ANY_COST).unwrap().is_none()
    );

    let job_id = repository.claim_job(Queue::Batch).unwrap().unwrap().id;
    repository.finish_job(job_id, &Err(Error::invalid("bad slide"))).unwrap();
    repository.delete_jobs(&[job_id]).unwrap();
    assert_eq!(
        repository.list_batch_slides(id, 1, 0).unwrap()[0].error.as_deref(),
        Some("bad slide")
    );
    assert_eq!(get_state(&repository), (JobStatus::Running, 3, 1, 0));
    repository.cancel_batch(id).unwrap();
    assert_eq!(get_state(&repository), (JobStatus::Cancelled, 0, 1, 1));
    repository.retry_batch(id).unwrap();
    assert_eq!(get_state(&repository), (JobStatus::Queued, 4, 0, 1));
}
