//! Starts and cancels workflows. A workflow's id is also the name of its work directory.

use std::{iter, time::Duration};

use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowIdConflictPolicy,
    WorkflowStartOptions, errors::WorkflowGetResultError,
};
use temporalio_common::{
    envconfig::load_client_config_profile,
    protos::temporal::api::failure::v1::{Failure, failure::FailureInfo},
};

use super::{ClusterSettings, workflow::AnalyseSlide};
use crate::error::{Error, ErrorKind, Result};

pub(super) const TIMEOUT_FAILURE_TYPE: &str = "StallTimeout";
const RETRY_DELAY: Duration = Duration::from_secs(2);

pub struct ClusterClient {
    pub(super) client: Client,
    pub(super) task_queue: String,
}

impl ClusterClient {
    /// The namespace, TLS and API key come from Temporal's own variables and profile file.
    pub async fn connect(settings: ClusterSettings) -> Result<Self> {
        let connect = async {
            let mut profile = load_client_config_profile(Default::default(), None)?;
            profile.address = Some(settings.address.clone());
            let namespace = profile.namespace.clone().unwrap_or_else(|| "default".to_owned());
            let connection = Connection::connect(ConnectionOptions::try_from(profile)?).await?;
            let client = Client::new(connection, ClientOptions::new(namespace).build())?;
            Ok::<_, Box<dyn std::error::Error>>(client)
        };
        let client = connect.await.map_err(|error| {
            Error::invalid(format!("cannot use Temporal at {}: {error}", settings.address))
        })?;
        Ok(Self { client, task_queue: settings.task_queue })
    }

    /// Returns only if the workflow fails. Its output appears in the work directory.
    pub async fn run_workflow(&self, workflow_id: &str) -> Error {
        loop {
            // After a restart of this server, the workflow is still running.
            let options = WorkflowStartOptions::new(&self.task_queue, workflow_id)
                .id_conflict_policy(WorkflowIdConflictPolicy::UseExisting)
                .build();
            let started = self
                .client
                .start_workflow(AnalyseSlide::run, workflow_id.to_owned(), options)
                .await;
            let connection_error = match started {
                Err(error) => error.to_string(),
                Ok(workflow) => match workflow.get_result(Default::default()).await {
                    Ok(()) => std::future::pending().await,
                    Err(WorkflowGetResultError::Failed(error)) => {
                        return convert_failure(error.failure());
                    }
                    Err(
                        WorkflowGetResultError::Cancelled { .. }
                        | WorkflowGetResultError::Terminated { .. },
                    ) => {
                        return Error::new(
                            ErrorKind::Conflict,
                            "its workflow was stopped in Temporal",
                        );
                    }
                    Err(error) => error.to_string(),
                },
            };
            tracing::warn!("waiting for Temporal: {connection_error}");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Ignores errors: workers exit when the work directory is removed, even if Temporal is unreachable.
    pub fn cancel_workflow(&self, workflow_id: &str, delay: Duration) {
        let workflow = self.client.get_workflow_handle::<AnalyseSlide>(workflow_id);
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            drop(workflow.cancel(Default::default()).await)
        });
    }
}

/// A timeout keeps its kind, so that the job is retried and keeps its stored blocks.
fn convert_failure(failure: &Failure) -> Error {
    let causes = || iter::successors(Some(failure), |cause| cause.cause.as_deref());
    let is_timeout = causes().any(|cause| match &cause.failure_info {
        Some(FailureInfo::ApplicationFailureInfo(info)) => info.r#type == TIMEOUT_FAILURE_TYPE,
        Some(FailureInfo::TimeoutFailureInfo(_)) => true,
        _ => false,
    });
    let kind = if is_timeout { ErrorKind::Timeout } else { ErrorKind::InvalidInput };
    Error::new(kind, causes().last().map_or("", |cause| &cause.message))
}
