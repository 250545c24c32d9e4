//! The columns of the two tables, their types, and where a summary holds their values.

use ColumnType::{Float, Integer, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    Integer,
    Float,
}

/// A name, a type and a JSON pointer. The pointer is empty if the value is not copied from the summary.
pub type Column = (&'static str, ColumnType, &'static str);

/// In a summary, and in each of its regions and compartments.
pub const FIGURES: &[Column] = &[
    ("cells", Integer, "/cells/count"),
    ("cells_per_mm2", Float, "/cells/per_mm2"),
    ("tissue_mm2", Float, "/tissue/area_mm2"),
    ("artefact_mm2", Float, "/artefacts/area_mm2"),
    ("clean_cells", Integer, "/clean/count"),
    ("clean_per_mm2", Float, "/clean/per_mm2"),
    ("clean_mm2", Float, "/clean/area_mm2"),
    ("unread_mm2", Float, "/unread/area_mm2"),
];

pub const POSITIVITY: &[Column] = &[
    ("positive_percent", Float, "/positivity/percent"),
    ("positive_percent_low", Float, "/positivity/interval/0"),
    ("positive_percent_high", Float, "/positivity/interval/1"),
    ("h_score", Float, "/positivity/h_score"),
];

/// Each key of the object gives the column `NAME:KEY`.
pub const CLASS_FIGURES: &[Column] =
    &[("cells", Integer, "/cells/by_class"), ("artefact_mm2", Float, "/artefacts/by_class")];

pub const SLIDE_DETAILS: &[Column] = &[
    ("mpp", Float, "/slide/mpp"),
    ("warnings", Text, "/warnings"),
    ("error", Text, ""),
    ("folder", Text, ""),
    ("path", Text, ""),
];

/// With `path`, these identify a slide's rows.
pub const IDENTITY: &[Column] =
    &[("sample_id", Text, ""), ("scene", Integer, ""), ("repeat", Integer, "")];

pub const QUALITY: &[Column] = &[
    ("quality", Text, "/quality/verdict"),
    ("usable_fraction", Float, "/quality/usable_fraction"),
    ("quality_reasons", Text, "/quality/reasons"),
    ("fragments", Integer, ""),
];

pub const PROVENANCE: &[Column] = &[
    ("method", Text, ""),
    ("tasks", Text, "/options/tasks"),
    ("detector", Text, "/models/detector/name"),
    ("thresholds", Text, "/models/detector/thresholds"),
    ("segmenter", Text, "/models/segmenter/name"),
    ("region_count", Integer, ""),
    ("region_mm2", Float, ""),
    ("mpp_source", Text, "/slide/mpp_source"),
    ("options", Text, "/options"),
    ("detector_sha256", Text, "/models/detector/sha256"),
    ("lamella_version", Text, "/lamella_version"),
    ("slide_version", Text, ""),
    ("job_id", Text, ""),
];

pub const REGION_DETAILS: &[Column] = &[
    ("kind", Text, ""),
    ("index", Integer, ""),
    ("name", Text, "/name"),
    ("class", Text, "/class"),
    ("area_mm2", Float, "/area_mm2"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// A row for each slide.
    Counts,
    /// A row for each region and compartment of each slide.
    Regions,
}

impl TableKind {
    pub const ALL: [Self; 2] = [Self::Counts, Self::Regions];

    /// The user's columns and the columns of classes follow these.
    pub fn get_fixed_columns(self) -> impl Iterator<Item = &'static Column> {
        const SLIDE: Column = ("slide", Text, "");
        let groups: &[&[Column]] = match self {
            Self::Counts => &[
                &[SLIDE, ("status", Text, "")],
                FIGURES,
                SLIDE_DETAILS,
                IDENTITY,
                POSITIVITY,
                QUALITY,
                PROVENANCE,
            ],
            Self::Regions => &[
                &[SLIDE],
                IDENTITY,
                REGION_DETAILS,
                FIGURES,
                POSITIVITY,
                &[("method", Text, ""), ("path", Text, "")],
            ],
        };
        groups.iter().copied().flatten()
    }
}

/// `None` for a column of the user's.
pub fn find_column_type(name: &str) -> Option<ColumnType> {
    let column = match name.split_once(':') {
        Some((prefix, _)) => CLASS_FIGURES.iter().find(|column| column.0 == prefix),
        None => TableKind::ALL
            .into_iter()
            .flat_map(TableKind::get_fixed_columns)
            .find(|column| column.0 == name),
    };
    column.map(|column| column.1)
}
