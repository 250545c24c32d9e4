//! Which files are slides, and which files make up one slide.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::{
    error::{Error, ErrorKind},
    storage::{self, SlideLocation, StoredFile, is_directory, is_file, is_remote, list_directory},
    util::files::has_extension,
};

const EXTENSIONS: [&str; 17] = [
    "svs", "tif", "tiff", "btf", "tf2", "tf8", "ndpi", "vms", "vmu", "scn", "mrxs", "svslide",
    "bif", "czi", "png", "jpg", "jpeg",
];
/// Extensions and names of formats that cannot be read. They are listed, so that a batch reports them.
pub(super) const UNSUPPORTED_FORMATS: [(&str, &str); 7] = [
    ("isyntax", "Philips iSyntax"),
    ("vsi", "Olympus VSI"),
    ("kfb", "KFBIO KFB"),
    ("sdpc", "Sqray SDPC"),
    ("qptiff", "Akoya QPTIFF"),
    ("avs", "Argos AVS"),
    ("jp2", "JPEG 2000"),
];
const MIRAX_KEY_FILE: &str = "Slidedat.ini";
const MAX_KEY_FILE_BYTES: u64 = 16 << 20;
/// Their bytes must fit in the cache until they are parsed.
const MAX_PREFETCHED_HEADERS: usize = 1000;

/// The slides under `directory`, in name order. A DICOM directory is one slide, as is a MIRAX
/// file with its data directory. Hidden files are skipped, and so is any path that `filter` rejects.
pub fn find_slides(
    directory: &Path,
    filter: impl Fn(&Path) -> bool,
) -> impl Iterator<Item = Result<PathBuf, walkdir::Error>> {
    let (mut visited, root) = (HashSet::new(), directory.canonicalize().ok());
    let should_visit = move |entry: &walkdir::DirEntry| {
        let path = entry.path();
        let is_excluded = entry.depth() > 0 && (is_hidden(path) || find_mirax_file(path).is_some());
        if is_excluded || !filter(path) {
            return false;
        }
        if !entry.file_type().is_dir() {
            return true;
        }
        // A directory that the traversal also reaches without a link is listed under its real path.
        let is_alias = entry.depth() > 0
            && entry.path_is_symlink()
            && path.canonicalize().ok().zip(root.as_ref()).is_some_and(|(target, root)| {
                target.starts_with(root)
                    && !target.ancestors().take_while(|path| path != root).any(is_hidden)
            });
        !is_alias
            && fs::metadata(path).map_or(true, |stat| visited.insert((stat.dev(), stat.ino())))
    };
    let walker = WalkDir::new(directory).follow_links(true).sort_by_file_name();
    walker.into_iter().filter_entry(should_visit).filter_map(|entry| {
        entry.map(|entry| is_slide(entry.path()).then(|| entry.into_path())).transpose()
    })
}

fn is_slide(path: &Path) -> bool {
    if path.is_dir() {
        return find_mirax_file(path).is_some()
            || list_directory(path).iter().any(|file| is_dicom(file));
    }
    has_slide_extension(path)
}

pub(super) fn has_slide_extension(path: &Path) -> bool {
    let mut extensions =
        EXTENSIONS.into_iter().chain(UNSUPPORTED_FORMATS.map(|(extension, _)| extension));
    extensions.any(|extension| has_extension(path, extension))
}

/// Checks that a MIRAX data directory, a DICOM series or any other companion file is inside the roots.
pub fn check_companion_files(location: &SlideLocation) -> Result<(), Error> {
    let Some(roots) = &location.roots else { return Ok(()) };
    let files = storage::with_snapshot(|| list_slide_files(&location.path))?;
    let mut files = files.into_iter().filter_map(|file| storage::canonicalize(&file).ok());
    if files.any(|file| !roots.contains(&file)) {
        return Err(Error::new(
            ErrorKind::Forbidden,
            "a file that belongs to this slide, or a link beside it, leads outside the slide roots",
        ));
    }
    Ok(())
}

/// Every file that opening `path` may read. If `path` is a file, it comes first.
pub(super) fn list_slide_files(path: &Path) -> Vec<PathBuf> {
    let path = &find_mirax_file(path).unwrap_or_else(|| path.to_owned());
    if is_directory(path) {
        return list_dicom_candidates(path).collect();
    }
    // Reading a pipe or a device would block.
    if !is_file(path) {
        return vec![path.to_owned()];
    }
    let (directory, mut companions) = (get_parent(path), BTreeSet::new());
    if is_dicom_file(path) {
        companions.extend(list_dicom_candidates(directory));
    }
    if has_extension(path, "mrxs") {
        let data_directory = path.with_extension("");
        let entries = list_directory(&data_directory).into_iter();
        companions.extend(entries.filter(|entry| !is_remote(entry) || is_file(entry)));
        let key_file = read_key_file(&data_directory.join(MIRAX_KEY_FILE), MAX_KEY_FILE_BYTES);
        companions.extend(list_referenced_files(&key_file, &data_directory));
    }
    // OpenSlide recognises Hamamatsu's key file by its content, under any name.
    let key_file = read_key_file(path, 1 << 20);
    if key_file.contains("Virtual Microscope Specimen]") {
        companions.extend(list_referenced_files(&key_file, directory));
    }
    // Trestle's macro image, which is optional, and so is not downloaded.
    let macro_image = Some(path.with_extension("Full"));
    companions.extend(macro_image.filter(|file| !is_remote(file) && file.exists()));
    companions.remove(path);
    [path.to_owned()].into_iter().chain(companions).collect()
}

/// Empty unless `path` is a regular file of at most `max_bytes` that starts as text.
fn read_key_file(path: &Path, max_bytes: u64) -> String {
    // It is ASCII, or starts with a byte order mark. JPEG and PNG do not.
    let is_text = |file: &StoredFile| {
        file.size <= max_bytes
            && read_signature(file, 0).is_some_and(|signature| {
                matches!(signature[0], ..0x80 | 0xEF) && !signature.contains(&0)
            })
    };
    let mut bytes = Vec::new();
    if let Some(file) = is_file(path).then(|| StoredFile::open(path).ok()).flatten().filter(is_text)
    {
        let _ = file.into_reader().read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The values of a scanner's key file that name existing files.
fn list_referenced_files(key_file: &str, directory: &Path) -> Vec<PathBuf> {
    let values = key_file.lines().filter_map(|line| Some(line.split_once('=')?.1.trim()));
    // OpenSlide unescapes values, and appends even an absolute one to the directory.
    let unescape = |value: &str| {
        [("\\s", " "), ("\\t", "\t"), ("\\n", "\n"), ("\\r", "\r"), ("\\\\", "\\")]
            .iter()
            .fold(value.to_owned(), |text, (from, to)| text.replace(from, to))
    };
    // Most values are numbers, so a listing saves thousands of requests.
    let listing = is_remote(directory).then(|| list_directory(directory));
    values
        .map(|value| directory.join(unescape(value).trim_start_matches('/')))
        .filter_map(|file| listing.as_ref().map_or(Some(&file), |files| files.get(&file)).cloned())
        .filter(|file| is_file(file))
        .collect()
}

pub(super) fn find_mirax_file(directory: &Path) -> Option<PathBuf> {
    let file = directory.with_added_extension("mrxs");
    // The credentials may not cover the keys beside a prefix, so they are not probed without cause.
    let is_candidate = is_directory(directory)
        && (!is_remote(directory) || is_file(&directory.join(MIRAX_KEY_FILE)));
    (is_candidate && is_file(&file)).then_some(file)
}

pub(super) fn get_parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Includes every link, because its target may not be read until it is known to be in the roots.
pub(super) fn list_dicom_candidates(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files = list_directory(directory);
    let objects = files.iter().filter(|file| is_remote(file) && may_be_dicom(file));
    objects
        .take(MAX_PREFETCHED_HEADERS)
        .flat_map(|file| StoredFile::open(file))
        .for_each(|file| file.prefetch_header());
    files.into_iter().filter(|file| file.is_symlink() || is_dicom(file))
}

pub(super) fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// By its name alone. Archives often name instances by a bare number or a dotted identifier.
pub(super) fn may_be_dicom(path: &Path) -> bool {
    let has_dicom_name = path.extension().is_none_or(|extension| {
        ["dcm", "dicom"].iter().any(|name| extension.eq_ignore_ascii_case(name))
            || extension.as_encoded_bytes().iter().all(u8::is_ascii_digit)
    });
    has_dicom_name && !is_hidden(path) && !path.ends_with("DICOMDIR")
}

fn is_dicom(path: &Path) -> bool {
    may_be_dicom(path)
        && (has_extension(path, "dcm") || (!path.is_symlink() && is_dicom_file(path)))
}

pub(super) fn is_dicom_file(path: &Path) -> bool {
    is_file(path) && StoredFile::open(path).is_ok_and(|file| has_dicom_signature(&file))
}

pub(super) fn has_dicom_signature(file: &StoredFile) -> bool {
    read_signature(file, 128) == Some(*b"DICM")
}

fn read_signature(file: &StoredFile, offset: u64) -> Option<[u8; 4]> {
    let mut signature = [0; 4];
    file.prefetch_header();
    file.read_exact_at(&mut signature, offset).ok()?;
    Some(signature)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn directories_that_link_to_each_other_list_each_slide_once() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().join("root");
        let mut expected: Vec<_> =
            (0..7).map(|index| root.join(format!("{index}/a.svs"))).collect();
        let external = directory.path().join("external/b.svs");
        for slide in expected.iter().chain([&external]) {
            fs::create_dir_all(get_parent(slide)).unwrap();
            fs::write(slide, "").unwrap();
        }
        for slide in &expected {
            for (index, target) in expected.iter().chain([&external]).enumerate() {
                symlink(get_parent(target), slide.with_file_name(format!("link-{index}"))).unwrap();
            }
        }
        expected.insert(1, root.join("0/link-7/b.svs"));
        assert_eq!(find_slides(&root, |_| true).flatten().collect::<Vec<_>>(), expected);
    }
}
