//! Lists the slides under a server's roots.

use std::{
    convert::Infallible,
    iter,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use quick_cache::sync::Cache;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    check_companion_files, find_remote_slides, find_slides,
    open::{has_single_scene, list_scenes},
};
use crate::{
    error::Result,
    storage::{self, SlideLocation, SlideRoots},
    util::parallel,
};

/// Slides whose headers are read together, because each read of a remote one waits for the network.
const BATCH_SIZE: usize = 32;

/// By the version of a remote slide.
static SCENE_COUNTS: LazyLock<Cache<String, usize>> = LazyLock::new(|| Cache::new(100_000));

/// A path, with its version if it is remote.
type Candidate = (PathBuf, Option<String>);

#[derive(Debug, Serialize, ToSchema)]
pub struct ListedSlide {
    /// The value to send as `slide` or `path`.
    pub path: String,
    pub name: String,
    /// The value to send as `scene`. It is absent if the file has one scene.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scene: Option<u32>,
}

/// The slides whose paths below their root contain every word of `query`, ignoring case.
pub fn list_slides(roots: &SlideRoots, query: &str) -> Result<impl Iterator<Item = ListedSlide>> {
    let is_inside = |path: &Path| {
        !path.is_symlink() || path.canonicalize().is_ok_and(|target| roots.contains(&target))
    };
    let mut sources = Vec::new();
    for root in roots.iter_outermost() {
        let slides: Box<dyn Iterator<Item = Candidate>> = match storage::is_remote(root) {
            true => Box::new(
                find_remote_slides(root)?.into_iter().map(|(path, version)| (path, Some(version))),
            ),
            false => Box::new(find_slides(root, is_inside).flatten().map(|path| (path, None))),
        };
        let query = query.to_lowercase();
        sources.push(slides.filter(move |(path, _)| {
            let text = path.strip_prefix(root).unwrap_or(path).to_string_lossy().to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        }));
    }
    let mut matches = sources.into_iter().flatten();
    let batches = iter::from_fn(move || {
        let batch: Vec<_> = matches.by_ref().take(BATCH_SIZE).collect();
        (!batch.is_empty()).then(|| count_scenes_of_batch(roots, batch))
    });
    Ok(batches.flatten().flat_map(move |(path, scene_count)| {
        (0..scene_count.max(1) as u32).filter_map(move |index| {
            Some(ListedSlide {
                path: roots.abbreviate(&path).to_str()?.to_owned(),
                name: path.file_name()?.to_str()?.to_owned(),
                scene: (scene_count > 1).then_some(index),
            })
        })
    }))
}

fn count_scenes_of_batch(roots: &SlideRoots, batch: Vec<Candidate>) -> Vec<(PathBuf, usize)> {
    let thread_count = batch.iter().filter(|(_, version)| version.is_some()).count();
    let count_cached = |&index: &usize| {
        let (path, version) = &batch[index];
        let count = || {
            let location = SlideLocation::resolve_unrestricted(path)?;
            count_scenes(&SlideLocation { roots: Some(roots.clone()), ..location })
        };
        Ok(match version {
            Some(version) => SCENE_COUNTS.get_or_insert_with(version, count),
            None => count(),
        })
    };
    let mut counts = vec![1; batch.len()];
    let Ok(()) = parallel::for_each::<_, _, Infallible>(
        &Vec::from_iter(0..batch.len()),
        thread_count,
        count_cached,
        |&index, count| {
            counts[index] = count.unwrap_or(1);
            Ok(())
        },
    );
    batch.into_iter().map(|(path, _)| path).zip(counts).collect()
}

/// A file that cannot be parsed has one scene, whose analysis reports why.
pub fn count_scenes(location: &SlideLocation) -> Result<usize> {
    if has_single_scene(&location.path) {
        return Ok(1);
    }
    storage::with_snapshot(|| {
        check_companion_files(location)?;
        Ok(list_scenes(&location.path).map_or(1, |scenes| scenes.len()))
    })?
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn query_words_match_in_any_order_and_only_below_the_root() {
        let directory = tempfile::tempdir().unwrap();
        let directories = ["archive", "inbox"].map(|name| directory.path().join(name));
        for (root, name) in directories.iter().zip(["Liver HE.svs", "Liver PAS.svs"]) {
            fs::create_dir_all(root.join("case-7")).unwrap();
            fs::write(root.join("case-7").join(name), "").unwrap();
        }
        let roots = SlideRoots::new(&directories).unwrap();
        let counts =
            ["", "pas CASE-7", "liver", "archive"].map(|q| list_slides(&roots, q).unwrap().count());
        assert_eq!(counts, [2, 1, 2, 0]);
    }
}
