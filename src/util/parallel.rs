//! A parallel map with a bounded queue of results.

use std::{
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
};

/// Runs `process` on `thread_count` threads, and passes each result to `collect` on the calling
/// thread, in order of completion. The first error cancels the remaining items.
pub fn for_each<T: Sync, R: Send, E: Send>(
    items: &[T],
    thread_count: usize,
    process: impl Fn(&T) -> Result<R, E> + Sync,
    mut collect: impl FnMut(&T, R) -> Result<(), E>,
) -> Result<(), E> {
    let next_index = AtomicUsize::new(0);
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(thread_count);
        for _ in 0..thread_count.clamp(1, items.len().max(1)) {
            let (sender, next_index, process) = (sender.clone(), &next_index, &process);
            scope.spawn(move || {
                while let Some(item) = items.get(next_index.fetch_add(1, Ordering::Relaxed)) {
                    if sender.send((item, process(item))).is_err() {
                        break;
                    }
                }
            });
        }
        drop(sender);
        receiver.into_iter().try_for_each(|(item, result)| collect(item, result?))
    })
}
