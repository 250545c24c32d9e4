//! The non-overlapping square fields with the highest positive percentage or density.

use std::sync::Mutex;

use euclid::{Size2D, vec2};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ResultQuery, SideColumns, SlideResult};
use crate::{
    error::Result,
    geometry::{Grid, GridBox, GridPoint, Mask},
    util::{lock, round_to},
};

/// Fields are placed at multiples of this fraction of their side.
const STEPS_PER_SIDE: f64 = 8.0;
/// Small fields on a large slide get coarser steps, so that the bins stay under this number.
const MAX_BIN_COUNT: f64 = 4e6;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Hotspot {
    /// `[x0, y0, x1, y1]`, in slide pixels.
    #[schema(value_type = Vec<f64>, min_items = 4, max_items = 4)]
    pub bounds: [f64; 4],
    pub area_mm2: f64,
    /// All cells in the field.
    pub count: u32,
    /// Those that are positive, or of the class `hotspot_class`.
    pub target_count: u32,
    /// `target_count` as a percentage of `count`.
    pub percent: f64,
    /// `target_count` for each mm² of the field.
    pub per_mm2: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum HotspotTarget {
    PositivePercentage,
    ClassDensity(u16),
}

/// The last query and its answer, since every tile of an overlay asks the same.
pub(super) type HotspotCache = Mutex<Option<(String, Vec<Hotspot>)>>;

impl SlideResult {
    pub(super) fn get_class_target(&self, query: &ResultQuery) -> Option<HotspotTarget> {
        let name = self.get_options(query).hotspot_class.as_ref()?;
        let index =
            self.get_cell_classes(query).ok()?.iter().position(|class| class.name == *name)?;
        Some(HotspotTarget::ClassDensity(index as u16))
    }

    /// What the hotspots layer shows.
    pub(super) fn get_layer_target(&self, query: &ResultQuery) -> Option<HotspotTarget> {
        self.get_class_target(query)
            .or_else(|| self.is_graded(query).then_some(HotspotTarget::PositivePercentage))
    }

    /// Best first. `query.bbox` is ignored.
    pub(super) fn find_hotspots(
        &self,
        query: &ResultQuery,
        target: HotspotTarget,
    ) -> Result<Vec<Hotspot>> {
        let query = ResultQuery {
            classes: query.classes.clone(),
            ranges: query.ranges.clone(),
            options: query.options.clone(),
            classifier: query.classifier.clone(),
            ..ResultQuery::default()
        };
        let (key, mut cache) = (format!("{query:?} {target:?}"), lock(&self.hotspot_cache));
        match cache.take().filter(|(cached_key, _)| *cached_key == key) {
            Some(entry) => Ok(cache.insert(entry).1.clone()),
            None => Ok(cache.insert((key, self.compute_hotspots(&query, target)?)).1.clone()),
        }
    }

    fn compute_hotspots(&self, query: &ResultQuery, target: HotspotTarget) -> Result<Vec<Hotspot>> {
        let (options, pixel_size, slide_size) =
            (self.get_options(query), self.header.pixel_size(), self.header.size().to_f64());
        let field_count = pixel_size.square_millimetres(slide_size.area()) / options.hotspot_area;
        let field_side = (MAX_BIN_COUNT / field_count).sqrt().floor().clamp(1.0, STEPS_PER_SIDE);
        let step = vec2(1.0 / pixel_size.x.0, 1.0 / pixel_size.y.0)
            * (options.hotspot_area.sqrt() * 1e3 / field_side);
        let grid = Grid {
            size: slide_size.to_vector().component_div(step).to_i32().to_size().cast_unit(),
            step,
        };

        let mut bins = BinCounts::new(grid);
        let columns = if matches!(target, HotspotTarget::PositivePercentage) {
            SideColumns::DENSITIES
        } else {
            SideColumns::NONE
        };
        self.for_each_cell(query, columns, |row| {
            let is_target = match target {
                HotspotTarget::PositivePercentage => row.get_grade() > Some(0),
                HotspotTarget::ClassDensity(class) => row.cell.class == class,
            };
            bins.add(grid.point_from_slide(row.cell.centre()).to_i32(), is_target);
            Ok(())
        })?;
        bins.accumulate();

        let excluded: Vec<&Mask> =
            self.masks.artefacts.iter().chain([&self.masks.unread]).collect();
        let mut hotspots = Vec::new();
        let mut chosen: Vec<GridBox> = Vec::new();
        for (field, [count, target_count]) in
            bins.rank_fields(field_side as i32, options.hotspot_min_cells, target)
        {
            let bounds = grid.to_slide(field.to_f64());
            if chosen.iter().any(|other| other.intersects(&field))
                || excluded.iter().any(|mask| mask.intersects_box(bounds))
            {
                continue;
            }
            chosen.push(field);
            hotspots.push(Hotspot {
                bounds: [bounds.min.x, bounds.min.y, bounds.max.x, bounds.max.y]
                    .map(|coordinate| round_to(coordinate, 2)),
                area_mm2: options.hotspot_area,
                count,
                target_count,
                percent: round_to(100.0 * f64::from(target_count) / f64::from(count), 2),
                per_mm2: round_to(f64::from(target_count) / options.hotspot_area, 1),
            });
            if hotspots.len() == options.hotspot_count as usize {
                break;
            }
        }
        Ok(hotspots)
    }
}

/// The counts of all cells and of target cells, as a summed-area table after `accumulate`.
struct BinCounts {
    grid: Grid,
    sums: Vec<[u32; 2]>,
}

impl BinCounts {
    fn new(grid: Grid) -> Self {
        Self { grid, sums: vec![[0; 2]; (grid.size + Size2D::splat(1)).area() as usize] }
    }

    fn get_index(&self, x: i32, y: i32) -> usize {
        (y * (self.grid.size.width + 1) + x) as usize
    }

    fn add(&mut self, bin: GridPoint, is_target: bool) {
        if self.grid.bounds().contains(bin) {
            let index = self.get_index(bin.x + 1, bin.y + 1);
            self.sums[index][0] += 1;
            self.sums[index][1] += u32::from(is_target);
        }
    }

    fn accumulate(&mut self) {
        for y in 1..=self.grid.size.height {
            let mut row_sum = [0; 2];
            for x in 1..=self.grid.size.width {
                let (index, above) = (self.get_index(x, y), self.get_index(x, y - 1));
                row_sum = [0, 1].map(|kind| row_sum[kind] + self.sums[index][kind]);
                self.sums[index] = [0, 1].map(|kind| row_sum[kind] + self.sums[above][kind]);
            }
        }
    }

    fn count_in(&self, GridBox { min, max }: GridBox) -> [u32; 2] {
        let [a, b, c, d] = [(min.x, min.y), (max.x, max.y), (min.x, max.y), (max.x, min.y)]
            .map(|(x, y)| self.sums[self.get_index(x, y)]);
        [0, 1].map(|kind| a[kind] + b[kind] - c[kind] - d[kind])
    }

    /// The fields with at least `min_cell_count` cells and one target cell, best first.
    fn rank_fields(
        &self,
        side: i32,
        min_cell_count: u32,
        target: HotspotTarget,
    ) -> Vec<(GridBox, [u32; 2])> {
        let corners = (0..=self.grid.size.height - side)
            .flat_map(|y| (0..=self.grid.size.width - side).map(move |x| GridPoint::new(x, y)));
        let fields =
            corners.map(|corner| GridBox::from_origin_and_size(corner, Size2D::splat(side)));
        let mut fields: Vec<_> = fields
            .map(|field| (field, self.count_in(field)))
            .filter(|(_, [count, target_count])| *count >= min_cell_count && *target_count > 0)
            .collect();
        let get_rank = |[count, target_count]: [u32; 2]| match target {
            HotspotTarget::PositivePercentage => f64::from(target_count) / f64::from(count),
            HotspotTarget::ClassDensity(_) => f64::from(target_count),
        };
        fields
            .sort_by(|(_, a), (_, b)| get_rank(*b).total_cmp(&get_rank(*a)).then(b[0].cmp(&a[0])));
        fields
    }
}
