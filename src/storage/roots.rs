//! The directories and S3 prefixes from which a server may read slides.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    SlideLocation, canonicalize, convert_open_error, is_missing, is_remote, join_path, s3,
    with_snapshot,
};
use crate::error::{Error, ErrorKind, Result};

const MAX_PATH_BYTES: usize = 4096;

/// Canonical, sorted and unique.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlideRoots(Vec<PathBuf>);

impl SlideRoots {
    pub fn new(directories: &[PathBuf]) -> Result<Self> {
        let roots = directories.iter().map(|directory| {
            if is_remote(directory) {
                let prefix = canonicalize(directory)?;
                return s3::check_prefix(&prefix)
                    .map(|()| prefix)
                    .map_err(|error| Error::new(error.kind, format!("--slides: {error}")));
            }
            directory.canonicalize().ok().filter(|root| root.is_dir()).ok_or_else(|| {
                Error::invalid(format!(
                    "--slides {} does not exist or is not a directory",
                    directory.display()
                ))
            })
        });
        let mut roots = roots.collect::<Result<Vec<_>>>()?;
        roots.sort();
        roots.dedup();
        Ok(Self(roots))
    }

    /// `slide` is absolute, or relative to a root.
    pub fn resolve(&self, slide: &str) -> Result<SlideLocation> {
        if slide.is_empty() || slide.len() > MAX_PATH_BYTES || slide.contains('\0') {
            return Err(Error::invalid(format!(
                "a slide's path must be 1 to {MAX_PATH_BYTES} bytes of text without NUL, and this one has {}",
                slide.len()
            )));
        }
        let get_candidates = || self.0.iter().map(|root| join_path(root, slide));
        let mut matches: Vec<_> = get_candidates()
            .filter_map(|path| canonicalize(&path).ok())
            .filter(|path| self.contains(path))
            .collect();
        matches.sort();
        matches.dedup();
        // A request is needed only to choose between roots. Otherwise, opening reports a missing object.
        if matches.len() > 1 && matches.iter().any(|path| is_remote(path)) {
            with_snapshot(|| matches.retain(|path| !is_missing(path)))?;
            if matches.is_empty() {
                return Err(Error::new(ErrorKind::NotFound, format!("{slide} does not exist")));
            }
        }
        // Outside the roots, the error must not reveal whether the file exists.
        let has_ancestor_inside = |path: &PathBuf| {
            !is_remote(path)
                && path
                    .ancestors()
                    .find_map(|ancestor| ancestor.canonicalize().ok())
                    .is_some_and(|ancestor| self.contains(&ancestor))
        };
        match matches.len() {
            1 => Ok(SlideLocation {
                path: matches.remove(0),
                roots: Some(self.clone()),
                scene: None,
                plane: None,
            }),
            2.. => Err(Error::invalid(format!(
                "{slide} is in several slide roots; give its absolute path"
            ))),
            _ => match get_candidates()
                .find(has_ancestor_inside)
                .and_then(|path| path.canonicalize().err())
            {
                Some(cause) => Err(convert_open_error(Path::new(slide), &cause)),
                None => Err(Error::new(
                    ErrorKind::Forbidden,
                    format!(
                        "{slide} is outside the slide roots; move it into a directory given to --slides"
                    ),
                )),
            },
        }
    }

    /// The canonical paths that `slide` has or, if it no longer exists, may have had.
    pub fn list_possible_paths(&self, slide: &str) -> Result<Vec<PathBuf>> {
        let resolve_missing = |path: PathBuf| {
            if is_remote(&path) {
                return canonicalize(&path).ok();
            }
            path.ancestors().find_map(|ancestor| {
                Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?))
            })
        };
        match self.resolve(slide) {
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Unavailable) => {
                Ok(self
                    .0
                    .iter()
                    .filter_map(|root| resolve_missing(join_path(root, slide)))
                    .collect())
            }
            location => Ok(vec![location?.path]),
        }
    }

    pub fn contains(&self, canonical_path: &Path) -> bool {
        self.0.iter().any(|root| canonical_path.starts_with(root))
    }

    /// The roots that are not inside another root.
    pub fn iter_outermost(&self) -> impl Iterator<Item = &PathBuf> {
        self.0
            .iter()
            .filter(|root| !self.0.iter().any(|other| other != *root && root.starts_with(other)))
    }

    /// The form of `path` that clients send: relative if there is only one root.
    pub fn abbreviate<'a>(&self, path: &'a Path) -> &'a Path {
        let [root] = &self.0[..] else { return path };
        path.strip_prefix(root)
            .ok()
            .filter(|relative| !relative.as_os_str().is_empty())
            .unwrap_or(path)
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn only_paths_inside_a_root_resolve() {
        let directory = tempfile::tempdir().unwrap();
        let base = directory.path().canonicalize().unwrap();
        for file in ["a/slide.svs", "a/twice.svs", "b/twice.svs", "a-sibling/secret.svs"] {
            fs::create_dir_all(base.join(file).parent().unwrap()).unwrap();
            fs::write(base.join(file), "").unwrap();
        }
        symlink(base.join("a-sibling/secret.svs"), base.join("a/link.svs")).unwrap();
        let roots = SlideRoots::new(&[base.join("a"), base.join("b")]).unwrap();

        assert_eq!(roots.resolve("slide.svs").unwrap().path, base.join("a/slide.svs"));
        for (slide, expected) in [
            ("missing.svs", ErrorKind::NotFound),
            ("twice.svs", ErrorKind::InvalidInput),
            ("", ErrorKind::InvalidInput),
            ("../a-sibling/secret.svs", ErrorKind::Forbidden),
            ("../a-sibling/missing.svs", ErrorKind::Forbidden),
            (base.join("a/link.svs").to_str().unwrap(), ErrorKind::Forbidden),
            ("s3://lab/slide.svs", ErrorKind::Forbidden),
        ] {
            assert_eq!(roots.resolve(slide).unwrap_err().kind, expected, "{slide}");
        }
    }

    #[test]
    fn only_urls_under_a_prefix_resolve() {
        let roots = SlideRoots(vec!["s3://lab/study".into()]);
        for slide in ["a/b.svs", "s3://lab/study/a/b.svs", "s3://lab/study//c/../a/b.svs"] {
            assert_eq!(roots.resolve(slide).unwrap().path.to_str(), Some("s3://lab/study/a/b.svs"));
        }
        for slide in
            ["../b.svs", "../../x/study/b.svs", "s3://lab/study-2/b.svs", "s3://x/study/b.svs", "/"]
        {
            assert_eq!(roots.resolve(slide).unwrap_err().kind, ErrorKind::Forbidden, "{slide}");
        }
    }
}
