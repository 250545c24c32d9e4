//! Cells as CSV.

use std::io::Write;

use super::{compute_ring, select_measurements};
use crate::{
    error::Result,
    results::{Geometry, ResultQuery, SlideResult, columns::Column},
    util::escape_csv_formula,
};

/// An outline is an extra column, `geometry`, in well-known text.
pub fn write_cells(
    result: &SlideResult,
    query: &ResultQuery,
    writer: &mut dyn Write,
) -> Result<()> {
    let class_names: Vec<_> = result
        .get_cell_classes(query)?
        .iter()
        .map(|class| escape_csv_formula(&class.name))
        .collect();
    let (measurements, side_columns) = select_measurements(result, query);
    let has_outlines = query.geometry == Geometry::Outline;
    let mut table = csv::Writer::from_writer(writer);
    let names = Column::BASE
        .map(Column::name)
        .into_iter()
        .chain(["class"])
        .chain(measurements.iter().map(|column| column.name()));
    table.write_record(names.chain(has_outlines.then_some("geometry")))?;

    let (mut formatter, mut ring, mut text) = (zmij::Buffer::new(), Vec::new(), String::new());
    result.for_each_cell(query, side_columns, |row| {
        Column::BASE
            .iter()
            .try_for_each(|column| table.write_field(formatter.format(row.get(*column))))?;
        table.write_field(class_names[usize::from(row.cell.class)].as_bytes())?;
        for column in &measurements {
            let value = formatter.format(row.get(*column));
            table.write_field(if *column == Column::Intensity {
                value.trim_end_matches(".0")
            } else {
                value
            })?;
        }
        if has_outlines {
            compute_ring(row, query.geometry, &mut ring);
            text.clear();
            for (index, (x, y)) in ring.iter().enumerate() {
                text.extend([
                    if index == 0 { "POLYGON ((" } else { ", " },
                    formatter.format(*x),
                    " ",
                ]);
                text.push_str(formatter.format(*y));
            }
            text.push_str("))");
            table.write_field(&text)?;
        }
        Ok(table.write_record(None::<&[u8]>)?)
    })?;
    Ok(table.flush()?)
}
