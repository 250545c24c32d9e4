//! Reads text files, and inspects file names.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use sha2::{Digest, Sha256};

/// Metadata that any write to a file, or its replacement, changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStamp {
    inode: u64,
    byte_count: u64,
    change_time: (i64, i64),
}

impl FileStamp {
    pub fn read(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        Ok(Self {
            inode: metadata.ino(),
            byte_count: metadata.len(),
            change_time: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

/// Reads at most `max_bytes` of text, decompressing a file named `*.gz`.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    read_text_from(File::open(path)?, path, max_bytes)
}

/// As [`read_text`], from the open `file` at `path`.
pub fn read_text_from(file: impl Read, path: &Path, max_bytes: u64) -> io::Result<String> {
    let source: Box<dyn Read> = match has_extension(path, "gz") {
        true => Box::new(flate2::read::MultiGzDecoder::new(file)),
        false => Box::new(file),
    };
    let mut bytes = Vec::new();
    source.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", max_bytes >> 20)));
    }
    decode_text(&bytes)
}

pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
    }
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}

/// The file name with a hash of the canonical path, so that it is unique across directories.
pub fn get_unique_name(path: &Path) -> io::Result<OsString> {
    Ok(append_path_hash(path, &path.canonicalize()?))
}

/// As [`get_unique_name`], for a known `canonical_path`.
pub fn append_path_hash(path: &Path, canonical_path: &Path) -> OsString {
    let hash = Sha256::digest(canonical_path.as_os_str().as_encoded_bytes());
    let mut name = path.file_name().unwrap_or_default().to_owned();
    name.push(format!("-{}", hex::encode(&hash[..4])));
    name
}

pub fn remove_if_exists(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
