//! Dataset directories: their index and labels, and their export from annotated slides.

mod export;
mod index;
mod labels;
mod normalized;
mod table;

pub use self::{
    export::DatasetExporter,
    index::{Entry, Labels, create_unusable_error, list_entries},
    normalized::write_normalized,
};
