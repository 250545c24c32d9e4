//! Publishes the state of a job or a batch, serialised once for all of its subscribers.

use std::{collections::HashMap, sync::Mutex};

use serde::Serialize;
use tokio::sync::watch;
use tokio_util::bytes::Bytes;
use uuid::Uuid;

use super::JobStatus;
use crate::{
    error::{ErrorKind, Result},
    util::lock,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Job(Uuid),
    Batch(Uuid),
}

#[derive(Clone, PartialEq)]
pub struct Snapshot {
    pub is_terminal: bool,
    pub json: Bytes,
}

impl Snapshot {
    pub(super) fn new(status: JobStatus, state: &impl Serialize) -> Result<Self> {
        Ok(Self { is_terminal: status.is_terminal(), json: serde_json::to_vec(state)?.into() })
    }
}

/// `open_topic` and `publish` are called under the repository's lock, so no change is missed.
#[derive(Default)]
pub(super) struct EventHub(Mutex<HashMap<Topic, watch::Sender<Snapshot>>>);

impl EventHub {
    /// `None` if the topic is not open.
    pub fn subscribe(&self, topic: Topic) -> Option<watch::Receiver<Snapshot>> {
        lock(&self.0).get(&topic).map(watch::Sender::subscribe)
    }

    pub fn open_topic(&self, topic: Topic, snapshot: Snapshot) -> watch::Receiver<Snapshot> {
        lock(&self.0).entry(topic).or_insert_with(|| watch::Sender::new(snapshot)).subscribe()
    }

    /// Reloads the open topics that `is_affected` selects. One that has been deleted is closed.
    pub fn publish(
        &self,
        is_affected: impl Fn(Topic) -> bool,
        load: impl Fn(Topic) -> Result<Snapshot>,
    ) {
        let affected: Vec<_> = {
            let mut senders = lock(&self.0);
            senders.retain(|_, sender| !sender.is_closed());
            let affected = senders.iter().filter(|(topic, _)| is_affected(**topic));
            affected.map(|(topic, sender)| (*topic, sender.clone())).collect()
        };
        for (topic, sender) in affected {
            match load(topic) {
                Ok(snapshot) if snapshot != *sender.borrow() => drop(sender.send_replace(snapshot)),
                Err(error) if error.kind == ErrorKind::NotFound => {
                    drop(lock(&self.0).remove(&topic))
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn change_wakes_only_the_subscribers_of_its_topic_and_deletion_closes_it() {
        let (hub, topics) = (EventHub::default(), [(); 2].map(|()| Topic::Job(Uuid::new_v4())));
        let create_snapshot = |progress: u8| Snapshot::new(JobStatus::Running, &progress);
        let receivers = topics.map(|topic| hub.open_topic(topic, create_snapshot(0).unwrap()));
        hub.publish(|_| true, |topic| create_snapshot((topic == topics[0]).into()));
        assert_eq!(
            receivers.each_ref().map(|receiver| receiver.has_changed().unwrap()),
            [true, false]
        );

        hub.publish(
            |topic| topic == topics[1],
            |_| Err(Error::new(ErrorKind::NotFound, "deleted")),
        );
        assert_eq!(receivers.map(|receiver| receiver.has_changed().is_err()), [false, true]);
    }
}
