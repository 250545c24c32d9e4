//! Cohorts: sample sheets, the tables of many slides, and `analyze`'s output directory.

mod columns;
mod manifest;
mod output_directory;
mod output_tables;
mod overview;
mod parquet_table;
mod records;
mod runner;
mod slide_list;
mod table_file;

pub use self::{
    manifest::{parse_json_rows, parse_manifest},
    runner::{BatchRunner, ExportSettings, SlideOutput, SlideReport},
    slide_list::{BatchEntry, collect_slides, read_manifest},
    table_file::TableFile,
};
