//! Sources that read compressed tiles directly from files, shared by TIFF, DICOM and CZI.

mod black_fill;
mod grid;
mod grid_source;
mod mosaic;
mod pyramid;

use std::{collections::BTreeMap, io, path::Path};

use euclid::Size2D;

pub(super) use self::{
    black_fill::{has_black_fill, remove_black_fill},
    grid::TileGrid,
    grid_source::GridSource,
    mosaic::{MosaicSource, MosaicTile},
    pyramid::CandidateLevel,
};
use super::{
    SlideError,
    codecs::{DecodeError, TileShape},
};
use crate::{geometry::LevelPx, storage::StoredFile};

/// Scanners write 240 to about 2,500. A thread holds several decoded tiles at a time.
const MAX_TILE_SIDE: u32 = 4096;
/// Of one call to `prefetch_extents`, so that the bytes stay cached until they are read.
const MAX_PREFETCH_BYTES: u64 = 16 << 20;

pub(super) fn check_tile_size(size: Size2D<u32, LevelPx>, path: &Path) -> Result<(), SlideError> {
    if size.width.max(size.height) <= MAX_TILE_SIDE {
        return Ok(());
    }
    let (width, height) = size.to_tuple();
    let reason =
        format!("tiles of {width} x {height} px, over the limit of {MAX_TILE_SIDE} px a side");
    Err(SlideError::unsupported(path, reason))
}

/// Where a tile is stored. A `length` of 0 means that it is absent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent {
    pub file_index: usize,
    pub offset: u64,
    pub length: u64,
}

/// Extracts the compressed stream from the bytes of an extent.
pub(super) type Unframe = fn(Vec<u8>) -> Result<Vec<u8>, DecodeError>;

pub(super) struct TileFile {
    pub file: StoredFile,
    unframe: Unframe,
}

impl TileFile {
    pub fn open(path: &Path, unframe: Unframe) -> Result<Self, SlideError> {
        let file = StoredFile::open(path).map_err(|cause| SlideError::io(path, cause))?;
        Ok(Self { file, unframe })
    }

    pub fn read_bytes(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

impl Extent {
    fn read(self, files: &[TileFile], shape: &TileShape) -> Result<Vec<u8>, DecodeError> {
        if self.length > shape.get_max_stored_bytes() {
            return Err(format!("the tile has {} bytes, too many for its size", self.length).into());
        }
        let file = &files[self.file_index];
        (file.unframe)(file.read_bytes(self.offset, self.length as usize)?)
    }
}

fn has_latency(files: &[TileFile]) -> bool {
    files.iter().any(|file| file.file.has_latency())
}

/// Starts to fetch those of `extents` that are remote. Returns their size in bytes.
fn prefetch_extents(files: &[TileFile], extents: impl Iterator<Item = Extent>) -> u64 {
    if !has_latency(files) {
        return 0;
    }
    let (mut ranges, mut byte_count) = (vec![BTreeMap::new(); files.len()], 0u64);
    for Extent { file_index, offset, length } in extents {
        if byte_count.saturating_add(length) > MAX_PREFETCH_BYTES {
            break;
        }
        if length > 0 && ranges[file_index].insert(offset, offset.saturating_add(length)).is_none()
        {
            byte_count += length;
        }
    }
    for (file, ranges) in files.iter().zip(ranges) {
        file.file.prefetch(ranges.into_iter().map(|(start, end)| start..end));
    }
    byte_count
}

/// The indices of up to `count` tiles, spread over the image. Tissue compresses worse than glass,
/// so each is the longest of its group.
fn select_probes(lengths: impl Iterator<Item = u64>, count: usize) -> Vec<usize> {
    let stored: Vec<_> = lengths.enumerate().filter(|(_, length)| *length > 0).collect();
    let select_longest = |group: &[(usize, u64)]| {
        // Of equal lengths, a pseudo-random one is taken, so that not all lie at the image's edge.
        group
            .iter()
            .max_by_key(|(index, length)| (*length, crc32fast::hash(&index.to_le_bytes())))
            .copied()
    };
    let groups = stored.chunks(stored.len().div_ceil(count).max(1));
    groups.filter_map(select_longest).map(|(index, _)| index).collect()
}
