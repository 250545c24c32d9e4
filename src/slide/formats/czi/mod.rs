//! Zeiss CZI, with scenes, focal planes and more than 8 bits.

mod directory;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use euclid::Box2D;

use self::directory::{Subblock, get_i32, get_u64, parse_directory};
use super::openslide;
use crate::{
    geometry::{LevelBox, Mpp, PixelSize, SlidePx},
    slide::{
        Metadata, Slide, SlideError,
        codecs::{Codec, ColorModel, Compression, Layout, TileFormat},
        damage::TileError,
        scenes::{Container, Levels, Scene},
        tiles::{Extent, MosaicSource, MosaicTile, TileFile, check_tile_size},
    },
};

const SEGMENT_HEADER_BYTES: u64 = 32;
const MAX_SEGMENT_BYTES: u64 = 256 << 20;
const PIXEL_TYPE_BGR24: i32 = 3;

struct CziScene {
    /// Of its full-resolution subblocks.
    bounds: Box2D<i32, SlidePx>,
    planes: Vec<i32>,
    subblocks: Vec<Subblock>,
}

pub(in crate::slide) struct CziContainer {
    path: PathBuf,
    scenes: Vec<CziScene>,
    metadata_offset: u64,
}

fn read_segment(file: &TileFile, offset: u64, name: &str) -> io::Result<Vec<u8>> {
    let header = file.read_bytes(offset, SEGMENT_HEADER_BYTES as usize)?;
    // A used size of 0 means all that is allocated.
    let length =
        Some(get_u64(&header, 24)?).filter(|length| *length > 0).unwrap_or(get_u64(&header, 16)?);
    if !header.starts_with(name.as_bytes()) || length > MAX_SEGMENT_BYTES {
        return Err(io::Error::other(format!("it has no valid {name} segment at byte {offset}")));
    }
    file.read_bytes(offset + SEGMENT_HEADER_BYTES, length as usize)
}

impl CziContainer {
    pub fn open(path: &Path) -> Result<Self, SlideError> {
        let file = TileFile::open(path, Ok)?;
        Self::parse(path, &file).map_err(|error| TileError::classify(&error).into_slide_error(path))
    }

    fn parse(path: &Path, file: &TileFile) -> io::Result<Self> {
        let header = read_segment(file, 0, "ZISRAWFILE")?;
        let mut by_scene = BTreeMap::<_, Vec<_>>::new();
        for subblock in
            parse_directory(&read_segment(file, get_u64(&header, 52)?, "ZISRAWDIRECTORY")?)?
        {
            by_scene.entry(subblock.scene).or_default().push(subblock);
        }
        let to_scene = |mut subblocks: Vec<Subblock>| {
            subblocks.sort_by_key(|subblock| subblock.mosaic_index);
            let base = subblocks.iter().filter(|subblock| subblock.is_base());
            let planes =
                Vec::from_iter(BTreeSet::from_iter(base.clone().map(|subblock| subblock.plane)));
            let bounds = base.map(|subblock| subblock.bounds).reduce(|a, b| a.union(&b))?;
            Some(CziScene { bounds, planes, subblocks })
        };
        let scenes: Vec<_> = by_scene.into_values().filter_map(to_scene).collect();
        if scenes.is_empty() {
            return Err(io::Error::other("it has no image"));
        }
        Ok(Self { path: path.to_owned(), scenes, metadata_offset: get_u64(&header, 60)? })
    }

    /// The pixel size and the camera's bit depth.
    fn read_metadata(&self, file: &TileFile) -> io::Result<(Option<PixelSize>, Option<u8>)> {
        if self.metadata_offset == 0 {
            return Ok((None, None));
        }
        let segment = read_segment(file, self.metadata_offset, "ZISRAWMETADATA")?;
        let xml = segment.get(256..).and_then(|xml| xml.get(..get_i32(&segment, 0).ok()? as usize));
        let xml = String::from_utf8_lossy(xml.unwrap_or_default());
        let Ok(document) = roxmltree::Document::parse(xml.trim_end_matches('\0')) else {
            return Ok((None, None));
        };
        let find_element = |tag| document.descendants().filter(move |node| node.has_tag_name(tag));
        let parse_axis = |axis| {
            let distance =
                find_element("Distance").find(|node| node.attribute("Id") == Some(axis))?;
            let metres: f64 = distance
                .children()
                .find(|node| node.has_tag_name("Value"))?
                .text()?
                .trim()
                .parse()
                .ok()?;
            (metres > 0.0).then_some(Mpp(metres * 1e6))
        };
        let bits =
            find_element("ComponentBitCount").find_map(|node| node.text()?.trim().parse().ok());
        Ok((parse_axis("X").zip(parse_axis("Y")).map(|(x, y)| PixelSize { x, y }), bits))
    }

    fn get_format(
        &self,
        subblock: &Subblock,
        stated_bits: Option<u8>,
    ) -> Result<TileFormat, SlideError> {
        let reject = |feature: String| {
            SlideError::unsupported_vendor_format(&self.path, format!("CZI with {feature}"))
        };
        let (channel_count, bits) = match subblock.pixel_type {
            0 => (1, 8),
            1 => (1, 16),
            PIXEL_TYPE_BGR24 => (3, 8),
            4 => (3, 16),
            9 => (4, 8),
            other => return Err(reject(format!("pixel type {other}"))),
        };
        let layout = Layout { bits, ..Layout::default() };
        let (codec, color_model) = match subblock.compression {
            0 => (Codec::Lossless(Compression::None, layout), ColorModel::Bgr),
            1 if bits == 8 && channel_count < 4 => (Codec::Jpeg([].into()), ColorModel::YCbCr),
            4 => return Err(reject("JPEG XR compression".to_owned())),
            5 => (Codec::Lossless(Compression::Zstandard, layout), ColorModel::Bgr),
            6 => (Codec::Lossless(Compression::CziZstandard, layout), ColorModel::Bgr),
            other => return Err(reject(format!("compression type {other}"))),
        };
        let significant_bits = (bits > 8).then(|| stated_bits.unwrap_or(bits));
        Ok(TileFormat { codec, color_model, channel_count, significant_bits })
    }
}

fn read_extent(file: &TileFile, subblock: &Subblock) -> io::Result<Extent> {
    let header = file.read_bytes(subblock.offset, SEGMENT_HEADER_BYTES as usize + 16)?;
    if !header.starts_with(b"ZISRAWSUBBLOCK") {
        return Err(io::Error::other(format!("it has no subblock at byte {}", subblock.offset)));
    }
    let metadata_length = u64::from(get_i32(&header, 32)? as u32);
    let offset = subblock.offset
        + SEGMENT_HEADER_BYTES
        + (16 + subblock.entry_length).max(256)
        + metadata_length;
    Ok(Extent { file_index: 0, offset, length: get_u64(&header, 40)? })
}

impl Container for CziContainer {
    fn list_scenes(&self) -> Vec<Scene> {
        let describe = |scene: &CziScene| Scene {
            size: scene.bounds.size().to_u32(),
            plane_count: scene.planes.len() as u32,
        };
        self.scenes.iter().map(describe).collect()
    }

    fn open_plane(&self, scene: usize, plane: usize, _: Levels) -> Result<Slide, SlideError> {
        let (path, scene) = (&self.path, &self.scenes[scene]);
        let first = &scene.subblocks[0];
        if scene.subblocks.iter().any(|subblock| subblock.channel != first.channel) {
            return Err(SlideError::NotRgb);
        }
        // QuPath opens such a file with OpenSlide, whose bounds then define the coordinates.
        if self.scenes.len() == 1
            && scene.planes.len() == 1
            && first.pixel_type == PIXEL_TYPE_BGR24
            && let Ok(slide) = openslide::open(path)
        {
            return Ok(slide);
        }
        let convert_error = |error: io::Error| TileError::classify(&error).into_slide_error(path);
        let file = TileFile::open(path, Ok)?;
        let (pixel_size, stated_bits) = self.read_metadata(&file).map_err(convert_error)?;
        let mut metadata =
            Metadata { pixel_size, ..Metadata::new("zeiss", scene.bounds.size().to_u32()) };
        let times = BTreeSet::from_iter(scene.subblocks.iter().map(|subblock| subblock.time));
        metadata.warnings.extend(Metadata::describe_time_points(times.len()));

        let mut tiles = Vec::new();
        for subblock in &scene.subblocks {
            let (size, stored_size) =
                (subblock.bounds.size().to_f64(), subblock.stored_size.to_f64());
            let step =
                ((size.width + size.height) / (stored_size.width + stored_size.height)).round();
            let error = (size.cast_unit() / step - stored_size).abs();
            let is_level =
                subblock.is_base() || (step >= 2.0 && error.width.max(error.height) <= 1.0);
            if !is_level
                || subblock.plane != scene.planes[plane]
                || Some(&subblock.time) != times.first()
            {
                continue;
            }
            // A camera frame or a whole small image is one subblock, so it may exceed the tile limit.
            if scene.subblocks.iter().filter(|other| other.plane == subblock.plane).nth(1).is_some()
            {
                check_tile_size(subblock.stored_size.to_u32(), path)?;
            }
            super::plain::check_size(stored_size.width as u32, stored_size.height as u32)?;
            let corner = ((subblock.bounds.min - scene.bounds.min).to_f64() / step).round();
            tiles.push(MosaicTile {
                step: step as u32,
                bounds: LevelBox::from_origin_and_size(
                    corner.to_i32().to_point().cast_unit(),
                    subblock.stored_size,
                ),
                extent: read_extent(&file, subblock).map_err(convert_error)?,
                format: self.get_format(subblock, stated_bits)?,
            });
        }
        Slide::new(MosaicSource::new(path, vec![file], metadata.size, tiles)?, metadata)
    }
}
