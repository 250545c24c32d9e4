//! One module for each file format.

pub(super) mod czi;
pub(super) mod dicom;
pub(super) mod openslide;
pub(super) mod plain;
pub(super) mod tiff;
