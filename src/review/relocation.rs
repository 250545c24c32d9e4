//! Moves a slide's regions and corrections to the location that its content now has.

use rusqlite::params;

use super::{ReviewStore, SlideKey};
use crate::{error::Result, util::lock};

const TABLES: [&str; 2] = ["regions", "corrections"];

impl ReviewStore {
    /// The other paths under which rows are stored for the content and the scene of `slide`.
    /// Each is that of a copy, or a former path.
    pub fn list_other_paths(&self, slide: &SlideKey) -> Result<Vec<String>> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(
            "SELECT slide FROM regions WHERE slide_version = ?1
             UNION SELECT slide FROM regions WHERE seen_version = ?1
             UNION SELECT slide FROM corrections WHERE slide_version = ?1
             UNION SELECT slide FROM corrections WHERE seen_version = ?1",
        )?;
        let mut paths = Vec::new();
        for location in statement.query_map([&slide.version], |row| row.get::<_, String>(0))? {
            let location = location?;
            paths.extend(slide.find_other_path(&location).map(str::to_owned));
        }
        Ok(paths)
    }

    /// Moves the rows of `slide` from `former_paths`, and records the version of all its rows.
    pub fn adopt_rows(&self, slide: &SlideKey, former_paths: &[String]) -> Result<()> {
        let mut connection = lock(&self.0);
        let transaction = connection.transaction()?;
        for table in TABLES {
            for path in former_paths {
                // A region of schema version 1 has no version.
                transaction.execute(
                    &format!(
                        "UPDATE OR IGNORE {table} SET slide = ?1 WHERE slide = ?2
                         AND (?3 IN (slide_version, seen_version) OR coalesce(slide_version, seen_version) IS NULL)"
                    ),
                    params![slide.location, slide.with_path(path).location, slide.version],
                )?;
            }
            transaction.execute(
                &format!(
                    "UPDATE {table} SET seen_version = ?2
                     WHERE slide = ?1 AND coalesce(seen_version, slide_version) IS NOT ?2"
                ),
                [&slide.location, &slide.version],
            )?;
        }
        Ok(transaction.commit()?)
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::review::CorrectionFields;

    fn put_correction(store: &ReviewStore, slide: &SlideKey, x: f64) {
        let fields = CorrectionFields { x, y: 0.0, class: None };
        store.put_correction(slide, Uuid::new_v4(), &fields).unwrap();
    }

    /// As if no other path held the slide's content. Returns the corrections' `x`.
    fn open_moved_slide(store: &ReviewStore, slide: &SlideKey) -> Vec<f64> {
        store.adopt_rows(slide, &store.list_other_paths(slide).unwrap()).unwrap();
        store.list_corrections(slide).unwrap().iter().map(|correction| correction.x).collect()
    }

    #[test]
    fn swapped_files_and_their_scenes_each_get_their_own_rows() {
        let directory = tempfile::tempdir().unwrap();
        let store = ReviewStore::open(directory.path()).unwrap();
        put_correction(&store, &SlideKey::new("/a", 0, "A"), 1.0);
        put_correction(&store, &SlideKey::new("/a", 1, "A"), 2.0);
        put_correction(&store, &SlideKey::new("/b", 0, "B"), 3.0);
        open_moved_slide(&store, &SlideKey::new("/b", 0, "A"));
        assert_eq!(open_moved_slide(&store, &SlideKey::new("/a", 0, "B")), [3.0]);
        assert_eq!(open_moved_slide(&store, &SlideKey::new("/b", 0, "A")), [1.0]);
        assert_eq!(open_moved_slide(&store, &SlideKey::new("/b", 1, "A")), [2.0]);
    }

    #[test]
    fn rows_follow_a_file_that_was_modified_and_opened_before_it_moved() {
        let directory = tempfile::tempdir().unwrap();
        let store = ReviewStore::open(directory.path()).unwrap();
        put_correction(&store, &SlideKey::new("/a", 0, "1"), 1.0);
        open_moved_slide(&store, &SlideKey::new("/a", 0, "2"));
        assert_eq!(open_moved_slide(&store, &SlideKey::new("/b", 0, "2")), [1.0]);
    }

    #[test]
    fn rows_of_schema_version_1_survive_and_follow_their_slides() {
        let directory = tempfile::tempdir().unwrap();
        let connection =
            rusqlite::Connection::open(directory.path().join("review.sqlite")).unwrap();
        connection.execute_batch(include_str!("migrations/1_initial.sql")).unwrap();
        let (id, polygons) = (Uuid::nil(), "[[[[0,0],[9,0],[0,9],[0,0]]]]");
        let statements = format!(
            "PRAGMA user_version = 1;
             INSERT INTO corrections VALUES (1, '/a', '{id}', 5, 0, NULL, 'A');
             INSERT INTO regions (slide, id, name, polygons)
             VALUES ('/a', '{id}', 'Tumour', '{polygons}'), ('/c', '{id}', 'Stroma', '{polygons}')"
        );
        connection.execute_batch(&statements).unwrap();

        let store = ReviewStore::open(directory.path()).unwrap();
        let (renamed_a, renamed_c) = (SlideKey::new("/b", 0, "A"), SlideKey::new("/d", 0, "C"));
        assert_eq!(open_moved_slide(&store, &renamed_a), [5.0]);
        assert_eq!(store.list_regions(&renamed_a).unwrap()[0].name, "Tumour");
        open_moved_slide(&store, &SlideKey::new("/c", 0, "C"));
        open_moved_slide(&store, &renamed_c);
        assert_eq!(store.list_regions(&renamed_c).unwrap()[0].name, "Stroma");
    }
}
