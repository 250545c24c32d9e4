//! `review.sqlite`: a separate database, so that deleting jobs and results never touches it.

use std::{fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::Path, sync::Mutex};

use rusqlite::{Connection, OpenFlags, OptionalExtension, Row, params};
use rusqlite_migration::M;
use uuid::Uuid;

use super::{Correction, CorrectionFields, SavedRegion, SlideKey, correction::ModelCell};
use crate::{
    error::{Error, ErrorKind, Result},
    geometry::{Shape, SlidePoint},
    util::{lock, sqlite::open_database},
};

const FILE_NAME: &str = "review.sqlite";
const MIGRATIONS: &[M<'static>] = &[
    M::up(include_str!("migrations/1_initial.sql")),
    M::up(include_str!("migrations/2_moved_slides.sql")),
];
const MAX_REGIONS_PER_SLIDE: usize = 5_000;
const MAX_CORRECTIONS_PER_SLIDE: usize = 100_000;

pub struct ReviewStore(pub(super) Mutex<Connection>);

impl ReviewStore {
    pub fn open(data_directory: &Path) -> Result<Self> {
        let path = data_directory.join(FILE_NAME);
        let connect = || {
            // Slide paths can identify patients.
            OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
            let connection = open_database(&path, OpenFlags::empty(), MIGRATIONS)?;
            connection.execute_batch("PRAGMA secure_delete = FAST")?;
            Ok(Self(Mutex::new(connection)))
        };
        connect().map_err(|error: Error| {
            Error::new(error.kind, format!("{} cannot be used: {error}", path.display()))
        })
    }

    /// In the order of creation.
    pub fn list_regions(&self, slide: &SlideKey) -> Result<Vec<SavedRegion>> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(
            "SELECT id, name, class, polygons, snapshot IS NOT NULL AND slide_version = ?
             FROM regions WHERE slide = ? ORDER BY sequence",
        )?;
        statement.query_and_then([&slide.version, &slide.location], read_region)?.collect()
    }

    pub fn get_region(&self, slide: &SlideKey, id: Uuid) -> Result<SavedRegion> {
        let region = self.list_regions(slide)?.into_iter().find(|region| region.id == id);
        region.ok_or_else(|| create_not_found_error("region", id))
    }

    /// Inserts or replaces all of `regions`, or none. A new shape clears the reviewed mark.
    pub fn put_regions(&self, slide: &SlideKey, regions: &[SavedRegion]) -> Result<()> {
        let mut connection = lock(&self.0);
        let transaction = connection.transaction()?;
        for region in regions {
            let polygons = serde_json::to_string(&region.get_coordinates())?;
            transaction.execute(
                "INSERT INTO regions (slide, id, name, class, polygons, slide_version)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                 ON CONFLICT (slide, id) DO UPDATE
                 SET name = ?3, class = ?4, polygons = ?5, snapshot = iif(polygons = ?5, snapshot, NULL),
                     slide_version = iif(polygons = ?5, slide_version, ?6)",
                params![slide.location, region.id.to_string(), region.name, region.class, polygons, slide.version],
            )?;
        }
        check_row_limit(&transaction, "regions", slide, MAX_REGIONS_PER_SLIDE)?;
        Ok(transaction.commit()?)
    }

    pub fn delete_region(&self, slide: &SlideKey, id: Uuid) -> Result<()> {
        self.delete_row("region", slide, id)
    }

    /// Marks the region as fully reviewed, or clears the mark if `cells` is None.
    pub fn set_snapshot(
        &self,
        slide: &SlideKey,
        id: Uuid,
        cells: Option<&[ModelCell]>,
    ) -> Result<()> {
        let snapshot = cells.map(serde_json::to_string).transpose()?;
        let row_count = lock(&self.0).execute(
            "UPDATE regions SET snapshot = ?, slide_version = ? WHERE slide = ? AND id = ?",
            params![snapshot, slide.version, slide.location, id.to_string()],
        )?;
        (row_count == 1).ok_or_else(|| create_not_found_error("region", id))
    }

    pub(super) fn get_snapshot(&self, slide: &SlideKey, id: Uuid) -> Result<Vec<ModelCell>> {
        let snapshot: Option<String> = lock(&self.0)
            .query_row(
                "SELECT snapshot FROM regions WHERE slide = ? AND id = ? AND snapshot IS NOT NULL",
                [&slide.location, &id.to_string()],
                |row| row.get(0),
            )
            .optional()?;
        let snapshot = snapshot.ok_or_else(|| create_not_found_error("reviewed region", id))?;
        Ok(serde_json::from_str(&snapshot)?)
    }

    /// In the order of creation, which is the order in which they apply.
    pub fn list_corrections(&self, slide: &SlideKey) -> Result<Vec<Correction>> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(
            "SELECT id, x, y, class, slide_version != ? FROM corrections WHERE slide = ? ORDER BY sequence",
        )?;
        let read_correction = |row: &Row| {
            Ok(Correction {
                id: read_id(row)?,
                x: row.get(1)?,
                y: row.get(2)?,
                class: row.get(3)?,
                slide_changed: row.get(4)?,
            })
        };
        statement.query_and_then([&slide.version, &slide.location], read_correction)?.collect()
    }

    pub fn put_correction(
        &self,
        slide: &SlideKey,
        id: Uuid,
        fields: &CorrectionFields,
    ) -> Result<()> {
        let mut connection = lock(&self.0);
        let transaction = connection.transaction()?;
        transaction.execute(
            "INSERT INTO corrections (slide, id, x, y, class, slide_version) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (slide, id) DO UPDATE SET x = ?3, y = ?4, class = ?5, slide_version = ?6",
            params![slide.location, id.to_string(), fields.x, fields.y, fields.class, slide.version],
        )?;
        check_row_limit(&transaction, "corrections", slide, MAX_CORRECTIONS_PER_SLIDE)?;
        Ok(transaction.commit()?)
    }

    pub fn delete_correction(&self, slide: &SlideKey, id: Uuid) -> Result<()> {
        self.delete_row("correction", slide, id)
    }

    /// Assigns the corrections and reviewed marks of earlier versions to `slide.version`.
    pub fn migrate_to_version(&self, slide: &SlideKey) -> Result<()> {
        let mut connection = lock(&self.0);
        let transaction = connection.transaction()?;
        for table in ["regions", "corrections"] {
            let statement = format!("UPDATE {table} SET slide_version = ? WHERE slide = ?");
            transaction.execute(&statement, [&slide.version, &slide.location])?;
        }
        Ok(transaction.commit()?)
    }

    fn delete_row(&self, entity: &'static str, slide: &SlideKey, id: Uuid) -> Result<()> {
        let statement = format!("DELETE FROM {entity}s WHERE slide = ? AND id = ?");
        let row_count = lock(&self.0).execute(&statement, [&slide.location, &id.to_string()])?;
        (row_count == 1).ok_or_else(|| create_not_found_error(entity, id))
    }
}

fn check_row_limit(
    connection: &Connection,
    table: &'static str,
    slide: &SlideKey,
    limit: usize,
) -> Result<()> {
    let statement = format!("SELECT count(*) FROM {table} WHERE slide = ?");
    let row_count: usize = connection.query_row(&statement, [&slide.location], |row| row.get(0))?;
    (row_count <= limit).ok_or_else(|| {
        Error::invalid(format!(
            "the slide would have {row_count} {table}, and the limit is {limit}"
        ))
    })
}

fn read_id(row: &Row) -> Result<Uuid> {
    row.get::<_, String>(0)?.parse().map_err(Error::internal)
}

fn read_region(row: &Row) -> Result<SavedRegion> {
    let polygons: Vec<Vec<Vec<SlidePoint>>> = serde_json::from_str(&row.get::<_, String>(3)?)?;
    Ok(SavedRegion {
        id: read_id(row)?,
        name: row.get(1)?,
        class: row.get(2)?,
        shape: Shape::from_valid_polygons(&polygons),
        is_reviewed: row.get(4)?,
    })
}

fn create_not_found_error(entity: &str, id: Uuid) -> Error {
    Error::new(ErrorKind::NotFound, format!("the slide has no {entity} with id {id}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::geometry::SlideSize;

    fn create_key(version: &str) -> SlideKey {
        SlideKey::new("/slides/a.svs", 0, version)
    }

    fn create_triangle(side: f64) -> SavedRegion {
        let document = json!({"type": "Polygon", "coordinates": [[[0, 0], [side, 0], [0, side]]]});
        SavedRegion::parse_all(&document, SlideSize::new(100, 100)).unwrap().remove(0)
    }

    #[test]
    fn reviewed_mark_survives_renaming_and_reopening_but_not_reshaping() {
        let (directory, slide) = (tempfile::tempdir().unwrap(), create_key("1"));
        let store = ReviewStore::open(directory.path()).unwrap();
        let region = create_triangle(10.25);
        store.put_regions(&slide, std::slice::from_ref(&region)).unwrap();
        store.set_snapshot(&slide, region.id, Some(&[])).unwrap();
        let renamed = SavedRegion { name: "Tumour".to_owned(), is_reviewed: true, ..region };
        store.put_regions(&slide, std::slice::from_ref(&renamed)).unwrap();

        let store = ReviewStore::open(directory.path()).unwrap();
        assert_eq!(store.get_region(&slide, renamed.id).unwrap(), renamed);
        store
            .put_regions(&slide, &[SavedRegion { id: renamed.id, ..create_triangle(20.0) }])
            .unwrap();
        assert!(!store.get_region(&slide, renamed.id).unwrap().is_reviewed);
    }

    #[test]
    fn corrections_of_an_earlier_version_are_flagged_until_migrated() {
        let directory = tempfile::tempdir().unwrap();
        let store = ReviewStore::open(directory.path()).unwrap();
        let fields = CorrectionFields { x: 1.0, y: 2.0, class: None };
        store.put_correction(&create_key("1"), Uuid::nil(), &fields).unwrap();
        let is_flagged = || store.list_corrections(&create_key("2")).unwrap()[0].slide_changed;
        assert!(is_flagged());
        store.migrate_to_version(&create_key("2")).unwrap();
        assert!(!is_flagged());
    }
}
