//! Encapsulated pixel data: where each frame is, and how its fragments are joined.

use std::io;

use super::parser::{Attributes, ITEM, ROOT, Tag, to_tag};
use crate::slide::{codecs::DecodeError, tiles::TileFile};

const EXTENDED_OFFSET_TABLE: Tag = 0x7FE0_0001;
const MAX_SEQUENTIAL_REQUESTS: usize = 4;

/// The offsets at which each frame starts, and the last one ends.
pub(super) fn find_boundaries(
    file: &mut TileFile,
    attributes: &Attributes,
    frame_count: usize,
) -> io::Result<Vec<u64>> {
    let start = attributes.pixel_offset.unwrap_or_default();
    let read_item = |file: &TileFile, offset: u64| {
        let header = file.read_bytes(offset, 8)?;
        io::Result::Ok(parse_item_header(&header).map(u64::from))
    };
    let table_length = read_item(file, start)?
        .ok_or_else(|| io::Error::other("its pixel data is not encapsulated"))?;
    let first = start + 8 + table_length;
    let mut offsets: Vec<u64> = match attributes.get_all(ROOT, EXTENDED_OFFSET_TABLE) {
        [table] => table.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        _ if table_length == frame_count as u64 * 4 => {
            let table = file.read_bytes(start + 8, table_length as usize)?;
            table.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes).into()).collect()
        }
        _ => Vec::new(),
    };
    // The basic table overflows in a file over 4 GiB.
    if offsets.len() != frame_count || !offsets.is_sorted_by(|a, b| a < b) {
        offsets.clear();
    }
    // Each header gives the next one's offset, so a remote file would take a request a frame.
    if offsets.is_empty() && frame_count > MAX_SEQUENTIAL_REQUESTS {
        file.file.switch_to_local_copy()?;
    }
    offsets.iter_mut().for_each(|offset| *offset = offset.saturating_add(first));
    let (mut fragments, mut end) = (Vec::new(), offsets.last().copied().unwrap_or(first));
    while let Some(length) = read_item(file, end)? {
        fragments.push(end);
        end += 8 + length;
    }
    if offsets.is_empty() && fragments.len() == frame_count {
        offsets = fragments;
    } else if offsets.is_empty() {
        // A frame spans several fragments, and starts with the signature of JPEG or JPEG 2000.
        for offset in fragments {
            if let [0xFF, 0xD8, 0xFF, _] | [0xFF, 0x4F, 0xFF, 0x51] =
                file.read_bytes(offset + 8, 4)?[..]
            {
                offsets.push(offset);
            }
        }
    }
    if offsets.len() != frame_count {
        return Err(io::Error::other(format!(
            "it holds {} of {} frames",
            offsets.len(),
            frame_count
        )));
    }
    offsets.push(end);
    Ok(offsets)
}

/// The length of the item that starts `bytes`.
fn parse_item_header(bytes: &[u8]) -> Option<u32> {
    let [tag, length, ..] = bytes.as_chunks().0 else { return None };
    (to_tag(*tag) == ITEM).then(|| u32::from_le_bytes(*length))
}

pub(super) fn join_fragments(bytes: Vec<u8>) -> Result<Vec<u8>, DecodeError> {
    let (mut stream, mut remainder) = (Vec::with_capacity(bytes.len()), &bytes[..]);
    while !remainder.is_empty() {
        let fragment = parse_item_header(remainder)
            .and_then(|length| remainder[8..].split_at_checked(length as usize));
        let (fragment, next) = fragment.ok_or("the frame has an invalid fragment header")?;
        stream.extend_from_slice(fragment);
        remainder = next;
    }
    Ok(stream)
}
