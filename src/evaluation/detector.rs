//! Runs a detector on each image, and matches its cells to the image's labels.

use super::{
    Evaluation,
    detection_scores::{DetectionScores, ImageMatches, Label},
};
use crate::{
    analysis::{AnalysisTask, Cell, MIN_SCORE, Options},
    annotation::Annotations,
    dataset::{Entry, create_unusable_error},
    error::Result,
    geometry::{Shape, SlideBox},
    model::Engine,
    pipeline::{LocalExecutor, Pipeline},
    results::{ResultQuery, ResultStore, SideColumns, SlideResult},
};

/// With `--stain`, these replace the card's classes.
pub const GRADE_CLASSES: [&str; 2] = ["negative", "positive"];

impl Evaluation {
    pub(super) fn score_detector<'a>(
        &self,
        engine: &Engine,
        entries: impl Iterator<Item = &'a Entry>,
        classes: &[&str],
    ) -> Result<DetectionScores> {
        let images = entries.map(|entry| self.match_image(engine, entry, classes));
        Ok(DetectionScores::new(&images.collect::<Result<Vec<_>>>()?, classes))
    }

    pub(super) fn run_detector(
        &self,
        engine: &Engine,
        entry: &Entry,
        min_score: Option<f32>,
    ) -> Result<SlideResult> {
        let options = Options {
            detector: self.model.clone(),
            min_score,
            stain: self.stain,
            ..self.create_options(entry, AnalysisTask::Cells)
        };
        Pipeline::prepare(engine, &entry.file, options, &|_| {})?
            .run(ResultStore::in_memory()?, &LocalExecutor)
    }

    pub(super) fn read_cells(&self, result: &SlideResult) -> Result<Vec<Cell>> {
        let mut cells = Vec::new();
        result.for_each_cell(&ResultQuery::default(), SideColumns::ALL, |row| {
            let grade = self.stain.and_then(|_| row.get_grade());
            let class = grade.map_or(row.cell.class, |grade| u16::from(grade > 0));
            cells.push(Cell { class, ..*row.cell });
            Ok(())
        })?;
        Ok(cells)
    }

    fn match_image(
        &self,
        engine: &Engine,
        entry: &Entry,
        classes: &[&str],
    ) -> Result<ImageMatches> {
        let Annotations { areas, points, .. } = entry.read_cell_labels()?;
        let run = |min_score| {
            self.run_detector(engine, entry, min_score)
                .map_err(|error| create_unusable_error(&entry.file, error))
        };
        // Filtering the candidates would not give a job's cells: in NMS, a candidate below its
        // class's threshold can suppress one that is above the threshold of another class.
        let (served, candidates) = (run(self.min_score)?, run(Some(MIN_SCORE))?);

        let image_bounds = served.header.bounds();
        let image_shape = Shape::from_box(image_bounds);
        let find_class = |name: Option<&String>| {
            let name = self.map_class(name);
            classes.iter().position(|class| classes.len() == 1 || Some(*class) == name.as_deref())
        };
        let areas = areas.iter().filter_map(|area| {
            Some(Label {
                bounds: SlideBox::from_points(area.points()).intersection(&image_bounds)?,
                outline: Some(area.shape().intersection(&image_shape)),
                class: find_class(area.class.as_ref()),
            })
        });
        let points = (points.iter())
            .filter(|point| image_bounds.contains_inclusive(point.position))
            .map(|point| Label {
                bounds: SlideBox::new(point.position, point.position),
                outline: None,
                class: find_class(point.class.as_ref()),
            });
        Ok(ImageMatches::new(
            self.read_cells(&served)?,
            &read_outlines(&served)?,
            self.read_cells(&candidates)?,
            areas.chain(points).collect(),
            self.match_distance / served.header.pixel_size().mean().0,
        ))
    }
}

fn read_outlines(result: &SlideResult) -> Result<Vec<Shape>> {
    let mut outlines = Vec::new();
    result.for_each_cell(&ResultQuery::default(), SideColumns::OUTLINES, |row| {
        outlines.push(Shape::from_rings(&[row.get_outline().iter_vertices().collect()]));
        Ok(())
    })?;
    Ok(outlines)
}
