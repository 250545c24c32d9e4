use std::{fs, time::Duration};

use euclid::{Box2D, point2};

use super::*;
use crate::analysis::{Cell, CellTable, OpticalDensities};

fn create_table(cell_count: u16) -> CellTable {
    let mut table = CellTable::default();
    for index in 0..cell_count {
        let x = f32::from(index) + 1.0;
        table.cells.push(Cell {
            bounds: Box2D::new(point2(x, 1.0), point2(x + 9.0, 9.0)),
            score: 0.5,
            class: index,
            is_truncated: 0,
            tile_id: 0,
        });
        table.outlines.extend(index.to_le_bytes());
        table.optical_densities.push(OpticalDensities { nucleus: [index; 3], cytoplasm: [1; 3] });
        table.features.extend([index as i8, -3, 7]);
    }
    table
}

fn create_block(id: usize) -> BlockResult {
    BlockResult {
        id,
        accepted: create_table(500),
        pending: create_table(7),
        quality: BlockQuality::default(),
        read_time: Duration::ZERO,
        network_time: Duration::ZERO,
        network_pixel_count: 0,
    }
}

fn sort_by_class(table: CellTable) -> CellTable {
    let mut order: Vec<_> = (0..table.cells.len()).collect();
    order.sort_by_key(|&index| table.cells[index].class);
    table.select(&order)
}

#[test]
fn committed_blocks_round_trip_and_uncommitted_ones_are_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("result.sqlite");
    let store = ResultStore::create_or_resume(&path).unwrap();
    store.put_block(create_block(3)).unwrap();
    store.commit().unwrap();
    store.put_block(create_block(4)).unwrap();
    drop(store);

    let store = ResultStore::create_or_resume(&path).unwrap();
    assert_eq!(store.get_finished_blocks().unwrap(), HashSet::from([3]));
    assert_eq!(sort_by_class(store.take_pending(3).unwrap()), create_table(7));
    store.verify().unwrap();
    let [chunk] = &store.list_chunks().unwrap()[..] else { panic!("expected one chunk") };
    let tables = store.read_prefixes(&[(chunk, 500), (chunk, 20)], SideColumns::ALL, 2, 3).unwrap();
    assert_eq!(tables[1], tables[0].select(&Vec::from_iter(0..20)));
    assert_eq!(sort_by_class(tables[0].clone()), create_table(500));
}

#[test]
fn result_from_before_the_feature_column_opens_and_verifies() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("result.sqlite");
    let connection = open_database(&path, OpenFlags::SQLITE_OPEN_CREATE, &MIGRATIONS[..2]).unwrap();
    let (store, table) =
        (ResultStore(connection), CellTable { features: Vec::new(), ..create_table(20) });
    store.put_cells(0, &table).unwrap();
    store.commit().unwrap();

    let store = ResultStore::open(&path).unwrap();
    store.verify().unwrap();
    assert_eq!(sort_by_class(store.read_chunk(0, SideColumns::ALL).unwrap()), table);
}

#[test]
fn damaged_file_resumes_with_its_exact_contents_or_starts_over() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("result.sqlite");
    let store = ResultStore::create_or_resume(&path).unwrap();
    store.put_block(create_block(0)).unwrap();
    store.commit().unwrap();
    drop(store);
    let (original, mut rng, mut restart_count) =
        (fs::read(&path).unwrap(), fastrand::Rng::with_seed(14), 0);
    for trial in 0..150 {
        let (mut bytes, offset) = (original.clone(), rng.usize(..original.len()));
        match trial % 3 {
            0 => bytes.truncate(offset),
            1 => bytes[offset..].iter_mut().take(64).for_each(|byte| *byte = 0),
            _ => bytes[offset / 4096 * 4096..][..4096].fill(0),
        }
        fs::write(&path, bytes).unwrap();
        let store = ResultStore::create_or_resume(&path).unwrap();
        if store.get_finished_blocks().unwrap().is_empty() {
            restart_count += 1;
        } else {
            assert_eq!(
                sort_by_class(store.read_chunk(0, SideColumns::ALL).unwrap()),
                create_table(500)
            );
        }
    }
    assert!(restart_count > 75, "{restart_count}");
}
