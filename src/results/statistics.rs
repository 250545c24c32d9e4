//! Areas, counts and densities, for a whole result or a part of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    ResultQuery, SideColumns, SlideResult,
    positivity::{GradeCounts, GradeStatistics, Positivity},
};
use crate::{
    analysis::ANALYZER_CLASS_NAMES,
    annotation::Region,
    error::Result,
    geometry::{Mask, Shape, SlidePoint},
    util::round_to,
};

/// What was not analysed is null, never zero. So is a density over no area.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Measures {
    pub tissue: Area,
    /// Only the part that lies on tissue.
    pub artefacts: Option<ArtefactAreas>,
    pub cells: Option<CellCounts>,
    /// Tissue outside artefacts.
    pub clean: Option<Clean>,
    /// Damaged tiles. They are in no other area, and so in no density.
    pub unread: Area,
    /// Null unless the cells are graded.
    #[serde(default)]
    pub positivity: Option<Positivity>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Area {
    pub area_mm2: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ArtefactAreas {
    pub area_mm2: f64,
    pub by_class: BTreeMap<String, f64>,
    /// `blur`, in a job without cells or on a slide too coarse to show it.
    pub not_assessed: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CellCounts {
    pub count: u64,
    pub by_class: BTreeMap<String, u64>,
    pub per_mm2: Option<f64>,
    #[serde(default)]
    pub per_mm2_by_class: BTreeMap<String, Option<f64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Clean {
    pub count: Option<u64>,
    pub area_mm2: f64,
    pub per_mm2: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = RegionMeasures)]
pub struct RegionStatistics {
    pub name: Option<String>,
    pub class: Option<String>,
    /// Of the part of the polygon that was analysed.
    pub area_mm2: f64,
    /// That part, as a fraction of the polygon's area on the slide.
    #[serde(default = "get_whole_fraction")]
    pub analysed_fraction: f64,
    #[serde(flatten)]
    pub measures: Measures,
}

/// Format version 1 stored only the job's own polygons.
fn get_whole_fraction() -> f64 {
    1.0
}

pub struct StatisticsCalculator<'a> {
    result: &'a SlideResult,
    query: &'a ResultQuery,
    artefacts_on_tissue: Vec<Mask>,
    clean_tissue: Mask,
}

impl<'a> StatisticsCalculator<'a> {
    /// Only the cells that `query` selects are counted.
    pub fn new(result: &'a SlideResult, query: &'a ResultQuery) -> Self {
        let masks = &result.masks;
        let artefacts_on_tissue: Vec<_> =
            masks.artefacts.iter().map(|mask| masks.tissue.intersection(mask)).collect();
        let clean_tissue =
            masks.tissue.difference(&Mask::union_of(masks.tissue.grid, &artefacts_on_tissue));
        Self { result, query, artefacts_on_tissue, clean_tissue }
    }

    pub fn calculate_total(&self) -> Result<Measures> {
        // Only cells within the job's region were stored.
        self.calculate(self.query, |mask| self.measure_in_region(mask), |_| true)
    }

    /// The slide pixels of `mask` that are within the job's region.
    pub(super) fn measure_in_region(&self, mask: &Mask) -> f64 {
        self.result
            .region_shape
            .as_ref()
            .map_or_else(|| mask.area(), |shape| measure_overlap(mask, shape))
    }

    /// Each polygon on its own.
    pub fn calculate_for_region(&self, region: &Region) -> Result<Vec<RegionStatistics>> {
        let header = &self.result.header;
        let slide = Shape::from_box(header.bounds());
        let is_job_region =
            header.region.as_ref().is_some_and(|job_region| std::ptr::eq(job_region, region));
        let analysed_shape = self.result.region_shape.as_ref().filter(|_| !is_job_region);
        let statistics = region.features.iter().map(|feature| {
            let on_slide = feature.shape.intersection(&slide);
            let clipped = analysed_shape.map(|analysed| on_slide.intersection(analysed));
            let shape = clipped.as_ref().unwrap_or(&on_slide);
            Ok(RegionStatistics {
                name: feature.name.clone(),
                class: feature.class.clone(),
                area_mm2: self.to_square_millimetres(shape.area()),
                analysed_fraction: round_to((shape.area() / on_slide.area()).min(1.0), 4),
                measures: if shape.is_empty() {
                    Measures::default()
                } else {
                    self.calculate_for_shape(shape)?
                },
            })
        });
        statistics.collect()
    }

    /// `shape` must lie within the job's region.
    pub fn calculate_for_shape(&self, shape: &Shape) -> Result<Measures> {
        let index = shape.index();
        self.calculate(
            &self.query.with_bbox(shape.bounds()),
            |mask| measure_overlap(mask, shape),
            |centre| index.contains(centre),
        )
    }

    /// `measure_area` gives the slide pixels of a mask that lie in the part, and `contains` tests a cell's centre.
    pub(super) fn calculate(
        &self,
        query: &ResultQuery,
        measure_area: impl Fn(&Mask) -> f64,
        contains: impl Fn(SlidePoint) -> bool,
    ) -> Result<Measures> {
        let SlideResult { header, masks, .. } = self.result;
        let measure_mm2 = |mask: &Mask| self.to_square_millimetres(measure_area(mask));
        let (tissue_mm2, clean_mm2) = (measure_mm2(&masks.tissue), measure_mm2(&self.clean_tissue));
        let mut measures = Measures {
            tissue: Area { area_mm2: tissue_mm2 },
            unread: Area { area_mm2: measure_mm2(&masks.unread) },
            ..Measures::default()
        };

        if let Ok(classes) = header.artefact_classes() {
            let names = classes.into_iter().map(|class| class.name);
            let by_class: BTreeMap<_, _> =
                names.zip(self.artefacts_on_tissue.iter().map(measure_mm2)).collect();
            let not_assessed = ANALYZER_CLASS_NAMES
                .into_iter()
                .filter(|name| !by_class.contains_key(*name))
                .map(str::to_owned)
                .collect();
            measures.artefacts = Some(ArtefactAreas {
                area_mm2: round_to((tissue_mm2 - clean_mm2).max(0.0), 6),
                by_class,
                not_assessed,
            });
            measures.clean = Some(Clean { count: None, area_mm2: clean_mm2, per_mm2: None });
        }
        let Ok(classes) = self.result.get_cell_classes(query) else { return Ok(measures) };

        let is_graded = self.result.is_graded(query);
        let mut class_counts = vec![0; classes.len()];
        let (mut grade_counts, mut clean_grade_counts) =
            (GradeCounts::default(), GradeCounts::default());
        self.result.for_each_cell(
            query,
            if is_graded { SideColumns::DENSITIES } else { SideColumns::NONE },
            |row| {
                let centre = row.cell.centre();
                if contains(centre) {
                    let grade =
                        usize::from(if is_graded { row.get_grade().unwrap_or(0) } else { 0 });
                    class_counts[usize::from(row.cell.class)] += 1;
                    grade_counts[grade] += 1;
                    clean_grade_counts[grade] +=
                        u64::from(!masks.artefacts.iter().any(|mask| mask.contains(centre)));
                }
                Ok(())
            },
        )?;
        let (count, clean_count) = (class_counts.iter().sum(), clean_grade_counts.iter().sum());
        let by_class: BTreeMap<_, _> =
            classes.iter().map(|class| class.name.clone()).zip(class_counts).collect();
        let per_mm2_by_class = by_class
            .iter()
            .map(|(name, count)| (name.clone(), compute_density(*count, tissue_mm2)))
            .collect();
        measures.cells = Some(CellCounts {
            count,
            by_class,
            per_mm2: compute_density(count, tissue_mm2),
            per_mm2_by_class,
        });
        if let Some(clean) = &mut measures.clean {
            (clean.count, clean.per_mm2) =
                (Some(clean_count), compute_density(clean_count, clean_mm2));
        }
        measures.positivity = is_graded.then(|| Positivity {
            all: GradeStatistics::new(grade_counts),
            clean: measures.clean.is_some().then(|| GradeStatistics::new(clean_grade_counts)),
            hotspots: None,
        });
        Ok(measures)
    }

    fn to_square_millimetres(&self, slide_pixels: f64) -> f64 {
        round_to(self.result.header.pixel_size().square_millimetres(slide_pixels), 6)
    }
}

/// In slide pixels.
fn measure_overlap(mask: &Mask, shape: &Shape) -> f64 {
    if mask.intersects_box(shape.bounds()) {
        Shape::from_mask(mask, shape.bounds()).intersection(shape).area()
    } else {
        0.0
    }
}

fn compute_density(count: u64, area_mm2: f64) -> Option<f64> {
    (area_mm2 > 0.0).then(|| round_to(count as f64 / area_mm2, 1))
}
