//! A sparse file with only the directories of a remote TIFF. From it, OpenSlide reports the vendor
//! and the metadata that it would report from the whole file.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::{Path, PathBuf},
};

use rustix::fs::{MemfdFlags, memfd_create};
use tiff::{
    TiffResult,
    decoder::Decoder,
    tags::{Tag, Type, ValueBuffer},
};

use super::file::MAX_DIRECTORIES;
use crate::{
    slide::SlideError,
    storage::{FileReader, StoredFile},
};

pub(in crate::slide) struct HeaderCopy(File);

impl HeaderCopy {
    /// `None` if the directories cannot be parsed.
    pub fn create(url: &Path) -> Result<Option<Self>, SlideError> {
        let create = || {
            let (source, copy) =
                (StoredFile::open(url)?, memfd_create("tiff", MemfdFlags::CLOEXEC)?);
            let copy = File::from(copy);
            copy.set_len(source.size)?;
            let outcome =
                read_directories(CopyingReader { source: source.into_reader(), copy: &copy });
            io::Result::Ok(outcome.is_ok().then_some(Self(copy)))
        };
        create().map_err(|cause| SlideError::io(url, cause))
    }

    pub fn get_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

fn read_directories(reader: CopyingReader<'_>) -> TiffResult<()> {
    let mut decoder = Decoder::new(BufReader::new(reader))?;
    let (mut next, mut visited) = (decoder.ifd_pointer(), HashSet::new());
    while let Some(pointer) = next
        && visited.insert(pointer.0)
        && visited.len() <= MAX_DIRECTORIES
        && let Ok(directory) = decoder.read_directory(pointer)
    {
        let mut tags = decoder.read_directory_tags(&directory);
        // A colour profile may have megabytes, and OpenSlide reads only its size.
        for (tag, _) in directory.iter().filter(|(tag, _)| *tag != Tag::IccProfile) {
            let _ = tags.find_tag_buf(tag, &mut ValueBuffer::empty(Type::BYTE));
        }
        next = directory.next();
    }
    Ok(())
}

/// Writes all that it reads to `copy`, at the same offset.
struct CopyingReader<'a> {
    source: FileReader,
    copy: &'a File,
}

impl Read for CopyingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let offset = self.source.stream_position()?;
        let length = self.source.read(buffer)?;
        self.copy.write_all_at(&buffer[..length], offset).map(|()| length)
    }
}

impl Seek for CopyingReader<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.source.seek(target)
    }
}
