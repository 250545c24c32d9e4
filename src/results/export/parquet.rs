//! Cells as GeoParquet.

use std::{
    io::{self, Write},
    sync::Arc,
};

use parquet::{
    basic::Compression,
    data_type::{ByteArray, ByteArrayType, DataType, FloatType, Int32Type},
    errors::ParquetError,
    file::{
        metadata::KeyValue,
        properties::{EnabledStatistics, WriterProperties},
        writer::{SerializedFileWriter, SerializedRowGroupWriter},
    },
    schema::parser::parse_message_type,
};
use serde_json::json;

use super::{compute_ring, select_measurements};
use crate::{
    error::Result,
    results::{ResultQuery, SlideResult, columns::Column},
};

/// Both are small, because many clients may download at once.
const ROW_GROUP_BYTES: usize = 3 << 20;
const BATCH_VALUES: usize = 1024;

pub fn write_cells(
    result: &SlideResult,
    query: &ResultQuery,
    writer: &mut (dyn Write + Send),
) -> Result<()> {
    let class_names: Vec<_> = result
        .get_cell_classes(query)?
        .iter()
        .map(|class| ByteArray::from(class.name.as_str()))
        .collect();
    let (measurements, side_columns) = select_measurements(result, query);
    let columns = [&Column::BASE[..], &measurements].concat();
    let mut file = create_file_writer(&columns, writer).map_err(io::Error::from)?;
    let (mut group, mut ring) = (RowGroup::new(&columns), Vec::new());
    result.for_each_cell(query, side_columns, |row| {
        group.numbers.iter_mut().for_each(|(column, values)| values.push(row.get(*column)));
        group.classes.push(row.cell.class);
        compute_ring(row, query.geometry, &mut ring);
        push_well_known_binary(&ring, &mut group.geometries);
        if group.geometries.len() + group.classes.len() * columns.len() * 4 >= ROW_GROUP_BYTES {
            std::mem::replace(&mut group, RowGroup::new(&columns))
                .write(&mut file, &class_names)
                .map_err(io::Error::from)?;
        }
        Ok(())
    })?;
    group.write(&mut file, &class_names).and_then(|()| file.close()).map_err(io::Error::from)?;
    Ok(())
}

fn create_file_writer<W: Write + Send>(
    columns: &[Column],
    writer: W,
) -> Result<SerializedFileWriter<W>, ParquetError> {
    let declare = |column: &Column| {
        format!(
            "required {} {};",
            if *column == Column::Intensity { "int32" } else { "float" },
            column.name()
        )
    };
    let mut fields: Vec<_> = columns.iter().map(declare).collect();
    fields.insert(Column::BASE.len(), "required binary class (STRING);".to_owned());
    let schema = parse_message_type(&format!(
        "message cells {{ {} required binary geometry; }}",
        fields.concat()
    ))?;
    // A missing `crs` would mean longitude and latitude.
    let geo = json!({
        "version": "1.1.0",
        "primary_column": "geometry",
        "columns": {"geometry": {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": null}},
    });
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_data_page_size_limit(256 << 10)
        .set_dictionary_enabled(false)
        .set_column_dictionary_enabled("class".into(), true)
        .set_column_statistics_enabled("geometry".into(), EnabledStatistics::None)
        .set_key_value_metadata(Some(vec![KeyValue::new("geo".to_owned(), geo.to_string())]));
    SerializedFileWriter::new(writer, Arc::new(schema), Arc::new(properties.build()))
}

struct RowGroup {
    numbers: Vec<(Column, Vec<f32>)>,
    classes: Vec<u16>,
    /// The same number of bytes for each row.
    geometries: Vec<u8>,
}

impl RowGroup {
    fn new(columns: &[Column]) -> Self {
        Self {
            numbers: columns.iter().map(|column| (*column, Vec::new())).collect(),
            classes: Vec::new(),
            geometries: Vec::new(),
        }
    }

    fn write(
        self,
        file: &mut SerializedFileWriter<impl Write + Send>,
        class_names: &[ByteArray],
    ) -> Result<(), ParquetError> {
        let mut writer = file.next_row_group()?;
        for (index, (column, values)) in self.numbers.into_iter().enumerate() {
            match column {
                Column::Intensity => write_column::<Int32Type>(
                    &mut writer,
                    values.into_iter().map(|grade| grade as i32),
                )?,
                _ => write_column::<FloatType>(&mut writer, values.into_iter())?,
            }
            if index + 1 == Column::BASE.len() {
                write_column::<ByteArrayType>(
                    &mut writer,
                    self.classes.iter().map(|class| class_names[usize::from(*class)].clone()),
                )?;
            }
        }
        let length = self.geometries.len() / self.classes.len().max(1);
        let geometries = ByteArray::from(self.geometries);
        write_column::<ByteArrayType>(
            &mut writer,
            (0..self.classes.len()).map(|index| geometries.slice(index * length, length)),
        )?;
        writer.close().map(drop)
    }
}

fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, impl Write + Send>,
    mut values: impl Iterator<Item = T::T>,
) -> Result<(), ParquetError> {
    let mut column = group
        .next_column()?
        .ok_or_else(|| ParquetError::General("the schema has too few columns".to_owned()))?;
    while let batch = values.by_ref().take(BATCH_VALUES).collect::<Vec<_>>()
        && !batch.is_empty()
    {
        column.typed::<T>().write_batch(&batch, None, None)?;
    }
    column.close()
}

fn push_well_known_binary(ring: &[(f64, f64)], bytes: &mut Vec<u8>) {
    /// Little-endian, a polygon, one ring.
    const HEADER: [u8; 9] = [1, 3, 0, 0, 0, 1, 0, 0, 0];
    bytes.extend(HEADER);
    bytes.extend((ring.len() as u32).to_le_bytes());
    ring.iter().for_each(|(x, y)| {
        bytes.extend_from_slice([x.to_le_bytes(), y.to_le_bytes()].as_flattened())
    });
}
