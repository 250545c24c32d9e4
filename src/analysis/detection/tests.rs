//! Detection with a fake backend, against brute force.

use serde_json::json;

use super::{windows::MAX_ANCHOR_DISTANCE, *};
use crate::{
    analysis::{
        Options,
        nms::tests::{sort_by_rank, suppress_by_brute_force},
        tiling::{Tiling, iter_indices},
    },
    annotation::Region,
    geometry::{GridPoint, Mpp, PixelSize},
    model::fake::{create_detector, create_marker_image},
    slide::Slide,
};

fn create_slide_and_tissue() -> (Slide, Mask) {
    let slide =
        Slide::from_pixels(create_marker_image(&mut fastrand::Rng::with_seed(11), 700, 620))
            .unwrap();
    let grid = Grid::with_size(slide.metadata.size, 70, 62);
    (slide, Mask::from_fn(grid, |x, y| x > 30 || y > 35 || x + y < 6))
}

fn create_context<'a>(slide: &'a Slide, options: &'a Options) -> Context<'a> {
    Context {
        slide,
        pixel_size: PixelSize::square(Mpp(0.5)),
        options,
        thread_count: 1,
        send_heartbeat: &|| {},
    }
}

fn run_plan(plan: &DetectionPlan<'_>) -> Vec<Cell> {
    let results: Vec<_> = plan.blocks.iter().map(|block| plan.run_block(block).unwrap()).collect();
    let mut cells: Vec<_> =
        results.iter().flat_map(|result| result.accepted.cells.clone()).collect();
    let Ok(()) = plan.merge_boundaries::<!>(
        |block| Ok(results[block.id].pending.clone()),
        |table| {
            cells.extend(table.cells);
            Ok(())
        },
    );
    sort_by_rank(&mut cells);
    cells
}

#[test]
fn merging_multi_tile_blocks_equals_brute_force() {
    let ((slide, tissue), detector, options) =
        (create_slide_and_tissue(), create_detector(None), Options::default());
    let plan = DetectionPlan::new(create_context(&slide, &options), &detector, &[], &tissue);
    assert!(plan.blocks.len() > 4 && plan.blocks.iter().any(|block| block.tile_count == 4));

    let candidates = plan.blocks.iter().flat_map(|block| {
        let pieces = plan.planner.split_block(block);
        plan.planner.detect(&pieces, &plan.read_pixels(&pieces).unwrap().0).unwrap().0.cells
    });
    let mut expected =
        suppress_by_brute_force(candidates.collect(), detector.card().output.nms_iou);
    expected.retain(|cell| tissue.contains(cell.centre()));
    assert!(expected.len() > 1000);
    assert_eq!(run_plan(&plan), expected);
}

/// Runs every tile at 50% overlap, takes the positions that have a full halo in it, and applies NMS once.
fn run_literal_tiles(plan: &DetectionPlan<'_>, search_mask: &Mask) -> Vec<Cell> {
    let (builder, card) =
        (CandidateBuilder::new(plan.context, plan.detector), plan.detector.card());
    let (tiling, halo) = (Tiling::new(builder.grid, card.tile, 0.5), card.halo.unwrap() as i32);
    let mut candidates = Vec::new();
    for index in iter_indices(euclid::Box2D::from_size(tiling.count)) {
        let tile = tiling.get_tile(index);
        let trusted =
            tiling.get_inner_edges(index).inflate(-halo, -halo).intersection_unchecked(&tile);
        let read_output = |origin: GridPoint, output: crate::model::Output<'_>| {
            for (anchor, detection) in output.iter_grid_detections(
                &builder.thresholds,
                trusted.translate(-origin.to_vector()),
                origin,
            ) {
                let bounds = CandidateBuilder::clip_box(
                    &detection,
                    GridPoint::zero(),
                    builder.grid.bounds(),
                );
                let bounds = bounds.filter(|bounds| {
                    bounds.inflate(MAX_ANCHOR_DISTANCE, MAX_ANCHOR_DISTANCE).contains(anchor)
                });
                let bounds =
                    bounds.filter(|_| search_mask.contains(builder.grid.point_to_slide(anchor)));
                candidates.extend(
                    bounds.and_then(|bounds| builder.create_cell(&detection, bounds, false)),
                );
            }
        };
        plan.detector
            .run_tiles(&plan.reader.read(tile).unwrap().0, &[tile.min], read_output)
            .unwrap();
    }
    let mut cells = suppress_by_brute_force(candidates, card.output.nms_iou);
    cells.retain(|cell| {
        plan.tissue.contains(cell.centre())
            && plan.region.as_ref().is_none_or(|region| region.contains(cell.centre()))
    });
    cells
}

#[test]
fn windows_of_any_size_give_the_cells_of_literal_tiles() {
    let (slide, tissue) = create_slide_and_tissue();
    let triangle = json!({"type": "Polygon", "coordinates": [[[90, 610], [650, 40], [699, 619]]]});
    for region in [None, Some(Region::from_geojson(&triangle).unwrap())] {
        let options = Options { region, ..Options::default() };
        let context = create_context(&slide, &options);
        let region_mask = options
            .region
            .as_ref()
            .map(|region| region.get_union(slide.metadata.size).rasterize_touched(tissue.grid));
        let mut expected = None;
        for (block_side, needs_fixed_shapes) in
            [(32, false), (160, false), (256, true), (1536, false)]
        {
            let mut detector = create_detector(Some(32));
            detector.needs_fixed_shapes = needs_fixed_shapes;
            let mut planner = WindowPlanner::new(
                CandidateBuilder::new(context, &detector),
                32,
                &tissue,
                region_mask.as_ref(),
            );
            planner.block_side = block_side;
            let mut plan = DetectionPlan::new(context, &detector, &[], &tissue);
            let expected =
                expected.get_or_insert_with(|| run_literal_tiles(&plan, &planner.search_mask));
            (plan.blocks, plan.planner) = (planner.plan_blocks(), Box::new(planner));
            assert!(expected.len() > 500);
            assert!(run_plan(&plan) == *expected, "blocks of {block_side} px");
        }
    }
}
