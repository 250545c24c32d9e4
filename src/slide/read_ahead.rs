//! Keeps the requests for a remote slide a bounded distance ahead of the reads that will need them.

use std::collections::VecDeque;

use crate::geometry::LevelBox;

/// Areas are requested together up to this many pixels, so that adjacent tiles share a request.
const BATCH_PIXELS: u64 = 4 << 20;
const MAX_AHEAD_BYTES: u64 = 6 << 20;

#[derive(Default)]
pub(super) struct ReadAhead {
    /// Not yet requested, in the order of their reads.
    areas: VecDeque<LevelBox>,
    /// For each requested area that is not yet read, the bytes that its read releases.
    requested: VecDeque<u64>,
    ahead_bytes: u64,
}

impl ReadAhead {
    pub fn new(areas: VecDeque<LevelBox>) -> Self {
        Self { areas, ..Self::default() }
    }

    /// Called before each read. `prefetch` returns the number of bytes that its areas take.
    pub fn advance(&mut self, mut prefetch: impl FnMut(&[LevelBox]) -> u64) {
        while self.ahead_bytes < MAX_AHEAD_BYTES && !self.areas.is_empty() {
            let (mut batch, mut pixel_count) = (Vec::new(), 0);
            while let Some(area) = self.areas.pop_front_if(|_| pixel_count < BATCH_PIXELS) {
                pixel_count += area.size().to_u64().area();
                batch.push(area);
            }
            let bytes_per_area = prefetch(&batch).div_ceil(batch.len() as u64);
            self.ahead_bytes += bytes_per_area * batch.len() as u64;
            self.requested.extend(batch.iter().map(|_| bytes_per_area));
        }
        self.ahead_bytes -= self.requested.pop_front().unwrap_or_default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_area_is_requested_before_its_read_and_within_the_limit() {
        let area = LevelBox::from_size((1024, 1024).into());
        let (mut read_ahead, mut requested_count) = (ReadAhead::new([area; 100].into()), 0);
        for index in 0..100 {
            read_ahead.advance(|batch| {
                requested_count += batch.len();
                batch.len() as u64 * (1 << 20)
            });
            assert!(((index + 6).min(100)..=index + 10).contains(&requested_count), "{index}");
        }
    }
}
