//! Replaces a file completely or not at all.

use std::{
    fs::{File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use tempfile::NamedTempFile;

const BUFFER_BYTES: usize = 64 << 10;

/// Replaces `path` only after `write` has succeeded.
pub fn write_atomically<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), E>,
) -> Result<(), E> {
    write_temporary_file(path, write)?.persist(path).map_err(io::Error::from)?;
    Ok(())
}

/// As [`write_atomically`], and the file also survives a power failure.
pub fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = write_temporary_file(path, |writer| writer.write_all(bytes))?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    File::open(get_parent(path))?.sync_all()
}

fn write_temporary_file<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), E>,
) -> Result<NamedTempFile, E> {
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(get_parent(path))?;
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file.as_file_mut());
    write(&mut writer)?;
    writer.flush()?;
    drop(writer);
    Ok(file)
}

fn get_parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn failed_write_keeps_the_previous_file_and_leaves_no_temporary_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        write_durably(&path, b"previous").unwrap();
        let outcome = write_atomically(&path, |writer| {
            writer.write_all(b"partial")?;
            Err(io::Error::other("failed"))
        });
        assert!(outcome.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"previous");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
