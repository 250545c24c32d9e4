//! Merges reads into few range requests, and keeps the most recent bytes.
//!
//! The process has one budget, however many objects it reads.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::{Arc, Mutex},
};

use tokio_util::bytes::Bytes;

use super::{
    Object,
    client::{Pending, start_read},
    snapshot::track_error,
};
use crate::{error::Result, util::lock};

/// The read-ahead, and the tiles that one row of blocks shares with the next.
const CAPACITY_BYTES: u64 = 28 << 20;
/// An entry's own size, which bounds their number.
const SPAN_OVERHEAD_BYTES: u64 = 256;
/// About one tile of bare glass. Skipping less would cost more than it saves.
const MAX_GAP_BYTES: u64 = 2 << 10;
/// Longer ranges are split, so that their parts arrive in parallel.
const MAX_REQUEST_BYTES: u64 = 2 << 20;

/// An object's version, and the first offset.
type Key = (Arc<str>, u64);

#[derive(Clone)]
struct Span {
    range: Range<u64>,
    bytes: Pending<Bytes>,
}

struct RangeCache {
    /// Those of one object are disjoint.
    spans: BTreeMap<Key, Span>,
    /// From oldest to newest, with each span's weight.
    queue: VecDeque<(Key, u64)>,
    total_weight: u64,
}

static CACHE: Mutex<RangeCache> =
    Mutex::new(RangeCache { spans: BTreeMap::new(), queue: VecDeque::new(), total_weight: 0 });

impl RangeCache {
    /// The spans that cover `range`, in order. It starts requests for those that are missing.
    fn cover(&mut self, object: &Arc<Object>, range: Range<u64>) -> Vec<Span> {
        let get_key = |offset| (Arc::clone(&object.version), offset);
        let earlier = self.spans.range(get_key(0)..get_key(range.end)).rev().map(|(_, span)| span);
        // The last is the first in the object.
        let mut cached: Vec<_> =
            earlier.take_while(|span| span.range.end > range.start).cloned().collect();
        for span in cached.extract_if(.., |span| span.bytes.has_failed()) {
            self.spans.remove(&get_key(span.range.start));
        }
        let (mut spans, mut offset) = (Vec::new(), range.start);
        while offset < range.end {
            let span = cached.pop_if(|span| span.range.start <= offset).unwrap_or_else(|| {
                let gap_end = cached.last().map_or(range.end, |span| span.range.start);
                let range = offset..gap_end.min(offset + MAX_REQUEST_BYTES);
                let span = Span { bytes: start_read(object, range.clone()), range };
                self.insert(get_key(offset), span.clone());
                span
            });
            offset = span.range.end;
            spans.push(span);
        }
        spans
    }

    fn insert(&mut self, key: Key, span: Span) {
        let weight = span.range.end - span.range.start + SPAN_OVERHEAD_BYTES;
        self.total_weight += weight;
        self.queue.push_back((key.clone(), weight));
        self.spans.insert(key, span);
        while let Some((key, weight)) =
            self.queue.pop_front_if(|_| self.total_weight > CAPACITY_BYTES)
        {
            self.total_weight -= weight;
            self.spans.remove(&key);
        }
    }
}

fn merge_ranges(mut ranges: Vec<Range<u64>>, size: u64) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut merged: Vec<Range<u64>> = Vec::new();
    let ranges = ranges.into_iter().map(|range| range.start..range.end.min(size));
    for range in ranges.filter(|range| !range.is_empty()) {
        match merged.last_mut() {
            Some(last) if range.start <= last.end + MAX_GAP_BYTES => {
                last.end = last.end.max(range.end)
            }
            _ => merged.push(range),
        }
    }
    merged
}

/// Starts to fetch `ranges`, without waiting. An error is left for a later read to meet.
pub(in crate::storage) fn prefetch(object: &Arc<Object>, ranges: Vec<Range<u64>>) {
    let (ranges, mut cache) = (merge_ranges(ranges, object.size), lock(&CACHE));
    for range in ranges {
        cache.cover(object, range);
    }
}

/// `buffer` at `offset` lies within the object.
pub(in crate::storage) fn read_range(
    object: &Arc<Object>,
    offset: u64,
    buffer: &mut [u8],
) -> Result<()> {
    let end = offset + buffer.len() as u64;
    track_error(|| {
        let spans = lock(&CACHE).cover(object, offset..end);
        for Span { range, bytes } in spans {
            let start = range.start.max(offset);
            let length = (range.end.min(end) - start) as usize;
            buffer[(start - offset) as usize..][..length]
                .copy_from_slice(&bytes.wait()?[(start - range.start) as usize..][..length]);
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_ranges_cover_the_input_with_only_small_gaps() {
        let (mut rng, size) = (fastrand::Rng::with_seed(1), 90_000);
        for _ in 0..200 {
            let starts: Vec<_> = (0..20).map(|_| rng.u64(..100_000)).collect();
            let ranges: Vec<_> =
                starts.into_iter().map(|start| start..start + rng.u64(..3000)).collect();
            let merged = merge_ranges(ranges.clone(), size);
            assert!(merged.windows(2).all(|pair| pair[1].start > pair[0].end + MAX_GAP_BYTES));
            for offset in (0..100_000).step_by(499) {
                let is_fetched = merged.iter().any(|range| range.contains(&offset));
                let is_near = |margin| {
                    let mut ranges = ranges.iter();
                    offset < size
                        && ranges.any(|range| (range.start..range.end + margin).contains(&offset))
                };
                assert!(if is_fetched { is_near(MAX_GAP_BYTES) } else { !is_near(0) });
            }
        }
    }
}
