//! Writes a table as Parquet, with the type of each column.

use std::{
    io::{self, Write},
    sync::Arc,
};

use parquet::{
    basic::{Compression, LogicalType, Repetition, Type as PhysicalType},
    data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type},
    errors::ParquetError,
    file::{
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::types::Type,
};

use super::columns::{ColumnType, find_column_type};
use crate::error::Result;

const ROW_GROUP_SIZE: usize = 2000;

pub(super) fn write_parquet(
    names: &[String],
    mut rows: impl Iterator<Item = Result<Vec<String>>>,
    writer: &mut (dyn Write + Send),
) -> Result<()> {
    // The user's columns are text, so that an id keeps its leading zeros.
    let types: Vec<_> =
        names.iter().map(|name| find_column_type(name).unwrap_or(ColumnType::Text)).collect();
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(
        writer,
        create_schema(names, &types).map_err(io::Error::from)?,
        Arc::new(properties),
    )
    .map_err(io::Error::from)?;
    while let group_rows = rows.by_ref().take(ROW_GROUP_SIZE).collect::<Result<Vec<_>>>()?
        && !group_rows.is_empty()
    {
        let mut write_group = || {
            let mut group = file.next_row_group()?;
            for (index, column_type) in types.iter().enumerate() {
                let Some(column) = group.next_column()? else { break };
                let texts = group_rows.iter().map(|values| values[index].as_str());
                match column_type {
                    ColumnType::Text => write_column::<ByteArrayType>(
                        column,
                        texts.map(|text| (!text.is_empty()).then(|| ByteArray::from(text))),
                    ),
                    ColumnType::Integer => {
                        write_column::<Int64Type>(column, texts.map(|text| text.parse().ok()))
                    }
                    ColumnType::Float => {
                        write_column::<DoubleType>(column, texts.map(|text| text.parse().ok()))
                    }
                }?;
            }
            group.close()
        };
        write_group().map_err(io::Error::from)?;
    }
    file.close().map_err(io::Error::from)?;
    Ok(())
}

fn create_schema(names: &[String], types: &[ColumnType]) -> Result<Arc<Type>, ParquetError> {
    let fields = names.iter().zip(types).map(|(name, column_type)| {
        let (physical_type, logical_type) = match column_type {
            ColumnType::Text => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
            ColumnType::Integer => (PhysicalType::INT64, None),
            ColumnType::Float => (PhysicalType::DOUBLE, None),
        };
        let field =
            Type::primitive_type_builder(name, physical_type).with_logical_type(logical_type);
        field.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
    });
    Type::group_type_builder("table")
        .with_fields(fields.collect::<Result<_, _>>()?)
        .build()
        .map(Arc::new)
}

fn write_column<T: DataType>(
    mut column: SerializedColumnWriter<'_>,
    values: impl Iterator<Item = Option<T::T>>,
) -> Result<(), ParquetError> {
    let values: Vec<_> = values.collect();
    let definition_levels: Vec<_> = values.iter().map(|value| i16::from(value.is_some())).collect();
    column.typed::<T>().write_batch(
        &values.into_iter().flatten().collect::<Vec<_>>(),
        Some(&definition_levels),
        None,
    )?;
    column.close()
}
