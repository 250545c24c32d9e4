//! An open file or object, which any number of threads can read at any offset.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{LocalCopy, Object, find_object, is_remote, s3};

/// The first request for a header. It holds most whole.
const MIN_READ_AHEAD_BYTES: u64 = 16 << 10;
const MAX_READ_AHEAD_BYTES: u64 = 4 << 20;

pub struct StoredFile {
    pub size: u64,
    backend: Backend,
}

enum Backend {
    Local(PathBuf, File),
    Ranges(Arc<Object>),
    Copy(LocalCopy),
}

impl StoredFile {
    /// Here and in reads, an error of S3 is an `io::Error` that wraps an `Error`.
    pub fn open(path: &Path) -> io::Result<Self> {
        if is_remote(path) {
            return find_object(path).map(Self::from_object).map_err(io::Error::other);
        }
        let file = File::open(path)?;
        Ok(Self { size: file.metadata()?.len(), backend: Backend::Local(path.to_owned(), file) })
    }

    pub fn from_object(object: Arc<Object>) -> Self {
        Self { size: object.size, backend: Backend::Ranges(object) }
    }

    /// From now on an object is read from a download, for a reader that must scan all of it.
    pub fn switch_to_local_copy(&mut self) -> io::Result<()> {
        if let Backend::Ranges(object) = &self.backend {
            let copy = LocalCopy::new(vec![Arc::clone(object)]).map_err(io::Error::other)?;
            self.backend = Backend::Copy(copy);
        }
        Ok(())
    }

    /// Whether a read waits for the network, unless it has been prefetched.
    pub fn has_latency(&self) -> bool {
        matches!(self.backend, Backend::Ranges(_))
    }

    /// Starts to fetch `ranges` in merged requests, without waiting.
    pub fn prefetch(&self, ranges: impl IntoIterator<Item = Range<u64>>) {
        if let Backend::Ranges(object) = &self.backend {
            s3::prefetch(object, ranges.into_iter().collect());
        }
    }

    pub fn prefetch_header(&self) {
        self.prefetch(Some(0..MIN_READ_AHEAD_BYTES));
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match &self.backend {
            // After ESTALE, only a new descriptor can read the file.
            Backend::Local(path, file) => file
                .read_exact_at(buffer, offset)
                .or_else(|_| File::open(path)?.read_exact_at(buffer, offset)),
            Backend::Ranges(_) if offset.saturating_add(buffer.len() as u64) > self.size => {
                Err(io::Error::new(io::ErrorKind::UnexpectedEof, "failed to fill whole buffer"))
            }
            Backend::Ranges(object) => {
                s3::read_range(object, offset, buffer).map_err(io::Error::other)
            }
            Backend::Copy(copy) => {
                let _guard = copy.acquire().map_err(io::Error::other)?;
                File::open(copy.get_path())?.read_exact_at(buffer, offset)
            }
        }
    }

    pub fn into_reader(self) -> FileReader {
        FileReader { file: self, position: 0, read_ahead: 0..0 }
    }
}

/// Reads headers. Its requests grow for as long as the reads are sequential.
pub struct FileReader {
    file: StoredFile,
    position: u64,
    /// The most recent request.
    read_ahead: Range<u64>,
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.size.saturating_sub(self.position).min(buffer.len() as u64);
        let (start, end, previous) = (self.position, self.position + length, &self.read_ahead);
        if length > 0 && (start < previous.start || end > previous.end) {
            let is_sequential = (previous.start..=previous.end).contains(&start);
            let grown = if is_sequential { (previous.end - previous.start) * 3 } else { 0 };
            let size = grown.clamp(MIN_READ_AHEAD_BYTES, MAX_READ_AHEAD_BYTES);
            self.read_ahead = start..end.max(start + size);
            self.file.prefetch(Some(self.read_ahead.clone()));
        }
        if length > 0 {
            self.file.read_exact_at(&mut buffer[..length as usize], start)?;
        }
        self.position = end;
        Ok(length as usize)
    }
}

impl Seek for FileReader {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
            SeekFrom::End(delta) => self.file.size.checked_add_signed(delta),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
