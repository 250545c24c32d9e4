//! Reads a user's ONNX file, and hashes it with the weights that it stores in other files.

use std::{
    collections::BTreeSet,
    fs,
    path::{Component, Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::ModelError;

/// The protobuf encoding of a tensor's `external_data` entry, up to the length of its value.
const LOCATION_PREFIX: &[u8] = b"\x0a\x08location\x12";
/// The tag of `TensorProto.external_data`, which tells the entry from one of `metadata_props`.
const EXTERNAL_DATA_TAG: u8 = 13 << 3 | 2;

pub struct OnnxFile {
    pub bytes: Vec<u8>,
    pub sha256: String,
    pub directory: PathBuf,
}

impl OnnxFile {
    pub fn read(path: &Path) -> Result<Self, ModelError> {
        let create_error =
            |path: &Path, cause| ModelError::Unreadable { path: path.to_owned(), cause };
        let read_file = |path: &Path| fs::read(path).map_err(|cause| create_error(path, cause));
        let bytes = read_file(path)?;
        let mut directory = std::path::absolute(path).map_err(|cause| create_error(path, cause))?;
        directory.pop();
        // Retraining can change the weights and leave the graph's bytes as they were.
        let mut hasher = Sha256::new_with_prefix(&bytes);
        for location in find_locations(&bytes) {
            hasher.update(read_file(&directory.join(location))?);
        }
        Ok(Self { sha256: hex::encode(hasher.finalize()), bytes, directory })
    }
}

/// Omits paths that leave the model's directory, which ONNX Runtime refuses.
fn find_locations(bytes: &[u8]) -> BTreeSet<&Path> {
    let offsets = (0..bytes.len()).filter(|&offset| bytes[offset] == EXTERNAL_DATA_TAG);
    let locations = offsets.filter_map(|offset| {
        let value = read_length_delimited(&bytes[offset + 1..])?.strip_prefix(LOCATION_PREFIX)?;
        Some(Path::new(str::from_utf8(read_length_delimited(value)?).ok()?))
    });
    locations
        .filter(|path| {
            path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        })
        .collect()
}

/// A length of one or two varint bytes covers any path.
fn read_length_delimited(bytes: &[u8]) -> Option<&[u8]> {
    match *bytes {
        [length @ ..128, ref rest @ ..] => rest.get(..length.into()),
        [low, high @ ..128, ref rest @ ..] => {
            rest.get(..usize::from(low & 127) | usize::from(high) << 7)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_external_data_entries_inside_the_directory_are_found() {
        let encode = |tag: u8, path: &str| {
            [&[tag, path.len() as u8 + 12], LOCATION_PREFIX, &[path.len() as u8], path.as_bytes()]
                .concat()
        };
        let bytes = [(0x6a, "m.data"), (0x72, "metadata"), (0x6a, "../x"), (0x6a, "m.data")]
            .map(|(tag, path)| encode(tag, path))
            .concat();
        assert_eq!(find_locations(&bytes), BTreeSet::from([Path::new("m.data")]));
        for length in 0..bytes.len() {
            assert_eq!(find_locations(&bytes[..length]).len(), usize::from(length >= 20));
        }
    }
}
