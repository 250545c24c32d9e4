//! The subblock directory of a CZI file.

use std::io;

use euclid::{Box2D, Size2D, point2, size2};

use crate::geometry::{LevelPx, SlidePx};

const ENTRY_BYTES: usize = 32;
const DIMENSION_BYTES: usize = 20;
const MAX_COORDINATE: i32 = 1 << 29;

pub(super) struct Subblock {
    pub offset: u64,
    pub pixel_type: i32,
    pub compression: i32,
    /// The length of this entry, which the subblock's own header repeats.
    pub entry_length: u64,
    pub bounds: Box2D<i32, SlidePx>,
    pub stored_size: Size2D<i32, LevelPx>,
    pub scene: i32,
    pub plane: i32,
    pub channel: i32,
    pub time: i32,
    /// A subblock with a higher one is drawn on top.
    pub mosaic_index: i32,
}

impl Subblock {
    pub fn is_base(&self) -> bool {
        self.bounds.size().cast_unit() == self.stored_size
    }
}

fn get_bytes<const N: usize>(bytes: &[u8], offset: usize) -> io::Result<[u8; N]> {
    let chunk = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    chunk.copied().ok_or_else(|| io::Error::other("its subblock directory is truncated"))
}

pub(super) fn get_i32(bytes: &[u8], offset: usize) -> io::Result<i32> {
    get_bytes(bytes, offset).map(i32::from_le_bytes)
}

pub(super) fn get_u64(bytes: &[u8], offset: usize) -> io::Result<u64> {
    get_bytes(bytes, offset).map(u64::from_le_bytes)
}

/// `bytes` is the content of the directory segment.
pub(super) fn parse_directory(bytes: &[u8]) -> io::Result<Vec<Subblock>> {
    let mut offset = 128;
    let parse_next = |_| {
        let subblock = parse_entry(bytes.get(offset..).unwrap_or_default())?;
        offset += subblock.entry_length as usize;
        Ok(subblock)
    };
    (0..get_i32(bytes, 0)?).map(parse_next).collect()
}

fn parse_entry(bytes: &[u8]) -> io::Result<Subblock> {
    let dimension_count = get_i32(bytes, 28)?;
    if !bytes.starts_with(b"DV") || !(2..=40).contains(&dimension_count) {
        return Err(io::Error::other("its subblock directory has an invalid entry"));
    }
    let entry_length = ENTRY_BYTES + dimension_count as usize * DIMENSION_BYTES;
    // The start, the size and the stored size.
    let get_dimension = |name: u8| {
        let mut offsets = (ENTRY_BYTES..entry_length).step_by(DIMENSION_BYTES);
        let Some(offset) = offsets.find(|offset| bytes.get(*offset) == Some(&name)) else {
            return Ok([0; 3]);
        };
        let values = [
            get_i32(bytes, offset + 4)?,
            get_i32(bytes, offset + 8)?,
            get_i32(bytes, offset + 16)?,
        ];
        io::Result::Ok(values.map(|value| value.clamp(-MAX_COORDINATE, MAX_COORDINATE)))
    };
    let ([x, width, stored_width], [y, height, stored_height]) =
        (get_dimension(b'X')?, get_dimension(b'Y')?);
    if width.min(height).min(stored_width).min(stored_height) <= 0 {
        return Err(io::Error::other(format!(
            "a subblock has {stored_width} x {stored_height} px"
        )));
    }
    Ok(Subblock {
        pixel_type: get_i32(bytes, 2)?,
        offset: get_u64(bytes, 6)?,
        compression: get_i32(bytes, 18)?,
        entry_length: entry_length as u64,
        bounds: Box2D::from_origin_and_size(point2(x, y), size2(width, height)),
        stored_size: size2(stored_width, stored_height),
        scene: get_dimension(b'S')?[0],
        plane: get_dimension(b'Z')?[0],
        channel: get_dimension(b'C')?[0],
        time: get_dimension(b'T')?[0],
        mosaic_index: get_dimension(b'M')?[0],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutated_directories_are_parsed_or_rejected_but_never_panic() {
        let dimensions = [[88, -5, 64, 0, 32], [89, 7, 64, 0, 32], [83, 1, 1, 0, 1]];
        let mut valid =
            [&1i32.to_le_bytes()[..], &[0; 124], b"DV", &[0; 26], &3i32.to_le_bytes()].concat();
        valid.extend(dimensions.as_flattened().iter().copied().flat_map(i32::to_le_bytes));
        let subblock = &parse_directory(&valid).unwrap()[0];
        assert_eq!((subblock.bounds.min.x, subblock.scene, subblock.is_base()), (-5, 1, false));

        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let mut bytes = valid.clone();
            for _ in 0..4 {
                bytes[rng.usize(..valid.len())] = rng.u8(..);
            }
            bytes.truncate(rng.usize(valid.len() - 3..valid.len() + 30));
            assert!(parse_directory(&bytes).iter().flatten().all(|block| !block.bounds.is_empty()));
        }
    }
}
