//! Decoded tiles, kept so that reads which share a tile decode it once.
//!
//! The process has one budget, however many slides it has open.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicU64, Ordering},
};

use image::RgbImage;
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};

use super::damage::{TileError, retry_io_errors};

const CAPACITY_BYTES: u64 = 64 << 20;
/// An analysis reuses a tile soon after decoding it or never, so recency matters more than frequency.
const HOT_FRACTION: f64 = 0.2;

/// A larger tile would evict most others, so it goes to a cache of its own.
const MAX_SMALL_TILE_BYTES: u64 = 8 << 20;
/// Four tiles of the maximum size, or the largest untiled image.
const LARGE_CAPACITY_BYTES: u64 = 320 << 20;
/// A tile weighs at least this in that cache, which bounds it to 8 tiles.
const MIN_LARGE_WEIGHT: u64 = LARGE_CAPACITY_BYTES / 8;

/// The source's id, the level and the tile's index.
type Key = (u64, usize, usize);
type TileCache = Cache<Key, Arc<RgbImage>, ByteWeighter>;

#[derive(Clone)]
struct ByteWeighter {
    min_weight: u64,
}

impl Weighter<Key, Arc<RgbImage>> for ByteWeighter {
    fn weight(&self, _: &Key, tile: &Arc<RgbImage>) -> u64 {
        self.min_weight.max(tile.len() as u64)
    }
}

static SMALL_TILES: LazyLock<TileCache> =
    LazyLock::new(|| create_cache(CAPACITY_BYTES, HOT_FRACTION, 1));
/// quick_cache admits no item that is heavier than its hot fraction.
static LARGE_TILES: LazyLock<TileCache> =
    LazyLock::new(|| create_cache(LARGE_CAPACITY_BYTES, 0.95, MIN_LARGE_WEIGHT));

fn create_cache(capacity: u64, hot_fraction: f64, min_weight: u64) -> TileCache {
    // With one shard, the largest tile still fits.
    let options = OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity(512)
        .weight_capacity(capacity)
        .hot_allocation(hot_fraction)
        .build();
    Cache::with_options(
        options.expect("the capacity is set"),
        ByteWeighter { min_weight },
        Default::default(),
        Default::default(),
    )
}

pub fn create_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

/// Concurrent calls with one `key` decode once. An error is not cached.
pub fn get_or_decode(
    key: Key,
    byte_count: u64,
    decode: impl FnMut() -> Result<RgbImage, TileError>,
) -> Result<Arc<RgbImage>, TileError> {
    let cache = if byte_count > MAX_SMALL_TILE_BYTES { &LARGE_TILES } else { &SMALL_TILES };
    cache.get_or_insert_with(&key, || retry_io_errors(decode).map(Arc::new))
}

#[cfg(test)]
mod tests {
    use std::{thread, time::Duration};

    use super::*;

    #[test]
    fn concurrent_reads_decode_a_tile_once_and_errors_are_not_cached() {
        let (key, decode_count) = ((create_id(), 0, 0), AtomicU64::new(0));
        assert!(get_or_decode(key, 48, || Err(TileError::Decode(String::new()))).is_err());
        let decode = || {
            decode_count.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(5));
            Ok(RgbImage::new(4, 4))
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert!(get_or_decode(key, 48, decode).is_ok()));
            }
        });
        assert_eq!(decode_count.into_inner(), 1);
    }
}
