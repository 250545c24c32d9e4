//! Finds the scenes, focal planes and colour channels that OME-XML describes.

use std::collections::{BTreeMap, HashMap};

use roxmltree::{Document, Node};

use super::{TiffScene, file::Page, pixel_size::parse_unit};
use crate::{
    geometry::{Mpp, PixelSize},
    slide::Metadata,
};

const ASSOCIATED_IMAGE_NAMES: [&str; 5] = ["label", "macro", "overview", "thumbnail", "preview"];
/// An image that is coarser than both this and 4 times the finest image is an overview.
const MAX_SCAN_MPP: f64 = 2.0;

/// Empty if the XML is invalid or describes no page of this file.
pub(super) fn parse_scenes(xml: &str, pages: &[Page]) -> Vec<TiffScene> {
    let Ok(document) = Document::parse(xml.trim()) else { return Vec::new() };
    let (root, mut next_page) = (document.root_element(), 0);
    let mut images: Vec<_> = find_children(root, "Image")
        .filter_map(|image| {
            let pixels = find_children(image, "Pixels").next()?;
            let scene = parse_scene(pixels, root.attribute("UUID"), pages.len(), &mut next_page)?;
            Some((is_associated_image(image.attribute("Name").unwrap_or_default()), scene))
        })
        .collect();
    if images.iter().any(|(is_associated, _)| !is_associated) {
        images.retain(|(is_associated, _)| !is_associated);
    }
    remove_unnamed_associated_images(images.into_iter().map(|(_, scene)| scene).collect(), pages)
}

fn is_associated_image(name: &str) -> bool {
    let name = name.to_lowercase();
    let mut words = name.split(|letter: char| !letter.is_alphabetic()).rev();
    let last_word = words.find(|word| !["", "image"].contains(word)).unwrap_or_default();
    ASSOCIATED_IMAGE_NAMES.contains(&last_word.trim_end_matches("image"))
}

/// Removes labels, overviews, and pyramid levels that were written as images of their own.
fn remove_unnamed_associated_images(scenes: Vec<TiffScene>, pages: &[Page]) -> Vec<TiffScene> {
    let describe = |scene: &TiffScene| {
        let page = pages.get(scene.get_first_page())?;
        Some((page, scene.pixel_size.map(|size| size.mean().0)))
    };
    let descriptions: Vec<_> = scenes.iter().map(describe).collect();
    let is_associated = |(page, mpp): (&Page, Option<f64>)| {
        descriptions.iter().flatten().any(|&(other, other_mpp)| {
            let is_smaller = page.size.to_u64().area() < other.size.to_u64().area();
            match (mpp, other_mpp) {
                (Some(mpp), Some(other_mpp)) => {
                    let ratio = mpp / other_mpp;
                    let difference = (other.size.to_f64() / ratio - page.size.to_f64()).abs();
                    let is_level = ratio > 1.5
                        && difference.width.max(difference.height)
                            < 2.0 + f64::from(page.size.width) / 100.0;
                    is_level || (ratio >= 4.0 && mpp > MAX_SCAN_MPP)
                }
                (None, Some(_)) => is_smaller,
                (None, None) => is_smaller && page.tile_size.is_none() && other.tile_size.is_some(),
                (Some(_), None) => false,
            }
        })
    };
    let keep: Vec<_> =
        descriptions.iter().map(|description| !description.is_some_and(is_associated)).collect();
    scenes.into_iter().zip(keep).filter_map(|(scene, keep)| keep.then_some(scene)).collect()
}

/// `next_page` is the first page that no earlier image uses.
fn parse_scene(
    pixels: Node<'_, '_>,
    file_uuid: Option<&str>,
    page_count: usize,
    next_page: &mut usize,
) -> Option<TiffScene> {
    let get_size = |attribute| parse_number(pixels, attribute).unwrap_or(1usize).max(1);
    let channels: Vec<_> = find_children(pixels, "Channel").collect();
    let samples = channels.first().and_then(|channel| parse_number(*channel, "SamplesPerPixel"));
    let channel_count = (get_size("SizeC") / samples.unwrap_or(1usize).max(1)).max(1);
    let sizes =
        HashMap::from([('Z', get_size("SizeZ")), ('C', channel_count), ('T', get_size("SizeT"))]);
    let order = pixels.attribute("DimensionOrder").unwrap_or("XYCZT");
    let (mut strides, mut plane_count) = (HashMap::new(), 1usize);
    for axis in order.chars().filter(|axis| sizes.contains_key(axis)) {
        strides.insert(axis, plane_count);
        plane_count = plane_count.checked_mul(sizes[&axis])?;
    }
    let [z_stride, c_stride, t_stride] =
        [*strides.get(&'Z')?, *strides.get(&'C')?, *strides.get(&'T')?];

    // The first plane, the first page and the number of planes of each run.
    let mut runs = Vec::new();
    for data in find_children(pixels, "TiffData") {
        let uuid = find_children(data, "UUID").next().and_then(|uuid| uuid.text());
        if uuid.zip(file_uuid).is_some_and(|(uuid, file_uuid)| uuid.trim() != file_uuid) {
            continue;
        }
        let axes = [("FirstZ", z_stride), ("FirstC", c_stride), ("FirstT", t_stride)];
        let first_plane = axes.into_iter().try_fold(0usize, |sum, (attribute, stride)| {
            sum.checked_add(stride.checked_mul(parse_number(data, attribute).unwrap_or(0))?)
        })?;
        let first_page = parse_number::<u32>(data, "IFD");
        let count = parse_number(data, "PlaneCount").unwrap_or(if first_page.is_some() {
            1
        } else {
            plane_count
        });
        runs.push((first_plane, first_page.unwrap_or(0) as usize, count));
    }
    if find_children(pixels, "TiffData").next().is_none() {
        runs.push((0, *next_page, plane_count));
    }
    let mut planes: BTreeMap<usize, BTreeMap<usize, usize>> = BTreeMap::new();
    for (first_plane, first_page, count) in runs {
        // One page past the last is kept, so that a truncated file is reported.
        let count = count.min(page_count.saturating_sub(first_page) + 1);
        for (plane, page) in (first_plane..plane_count).zip(first_page..first_page + count) {
            if plane / t_stride % sizes[&'T'] == 0 {
                let channel_pages = planes.entry(plane / z_stride % sizes[&'Z']).or_default();
                channel_pages.insert(plane / c_stride % channel_count, page);
            }
            *next_page = page + 1;
        }
    }

    let rgb_channels = if channel_count == 1 {
        Some(vec![0])
    } else {
        find_rgb_channels(&channels, channel_count)
    };
    let select_pages = |pages: &BTreeMap<usize, usize>| match &rgb_channels {
        Some(channels) => {
            channels.iter().filter_map(|channel| pages.get(channel).copied()).collect()
        }
        None => pages.values().copied().collect::<Vec<_>>(),
    };
    let planes: Vec<_> =
        planes.values().map(select_pages).filter(|pages| !pages.is_empty()).collect();
    (!planes.is_empty()).then(|| TiffScene {
        planes,
        channel_count: rgb_channels.map(|channels| channels.len()),
        pixel_size: parse_pixel_size(pixels),
        significant_bits: parse_number(pixels, "SignificantBits"),
        warning: Metadata::describe_time_points(sizes[&'T']),
    })
}

/// The indices of red, green and blue, or `None` if the channels are not those.
fn find_rgb_channels(channels: &[Node<'_, '_>], channel_count: usize) -> Option<Vec<usize>> {
    let get_name = |channel: &Node<'_, '_>| {
        channel.attribute("Name").unwrap_or_default().trim().to_lowercase()
    };
    let find_by_name = |color: &str| {
        channels
            .iter()
            .map(get_name)
            .position(|name| name == color[..1] || name.split([' ', '_']).any(|word| word == color))
    };
    let has_dye = |channel: &Node<'_, '_>| {
        ["Fluor", "ExcitationWavelength"].iter().any(|name| channel.has_attribute(*name))
    };
    if !(3..=4).contains(&channel_count) || channels.iter().any(has_dye) {
        return None;
    }
    let by_name: Option<Vec<_>> = ["red", "green", "blue"].into_iter().map(find_by_name).collect();
    // raw2ometiff splits RGB into channels that have no name, or the name of the light source.
    let is_generic = |name: String| {
        name.is_empty()
            || ["channel", "tl ", "bright"].iter().any(|prefix| name.starts_with(prefix))
    };
    if by_name.is_some() || channel_count != 3 || !channels.iter().map(get_name).all(is_generic) {
        return by_name;
    }
    let find_by_color = |rgb: u32| {
        channels.iter().position(|channel| {
            parse_number::<i64>(*channel, "Color").is_some_and(|rgba| rgba as u32 >> 8 == rgb)
        })
    };
    [0xFF0000, 0xFF00, 0xFF]
        .into_iter()
        .map(find_by_color)
        .collect::<Option<_>>()
        .or(Some(vec![0, 1, 2]))
}

fn parse_pixel_size(pixels: Node<'_, '_>) -> Option<PixelSize> {
    let parse_axis = |axis: &str| {
        let value: f64 = parse_number(pixels, &format!("PhysicalSize{axis}"))?;
        let unit = pixels.attribute(format!("PhysicalSize{axis}Unit").as_str());
        Some(Mpp(value * unit.map_or(Some(1.0), parse_unit)?))
    };
    Some(PixelSize { x: parse_axis("X")?, y: parse_axis("Y")? })
}

fn parse_number<T: std::str::FromStr>(node: Node<'_, '_>, attribute: &str) -> Option<T> {
    node.attribute(attribute)?.trim().parse().ok()
}

fn find_children<'a, 'input>(
    node: Node<'a, 'input>,
    tag: &'static str,
) -> impl Iterator<Item = Node<'a, 'input>> {
    node.children().filter(move |child| child.has_tag_name(tag))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIXELS: &str = r#"<Pixels DimensionOrder="XYZCT" SizeZ="2" SizeC="3" SizeT="1" PhysicalSizeX="250" PhysicalSizeXUnit="nm" PhysicalSizeY="0.5">
        <Channel Name="Blue"/><Channel Name="Green"/><Channel Name="Red"/><TiffData IFD="1" PlaneCount="6"/></Pixels>"#;

    fn parse(xml: &str) -> Option<TiffScene> {
        parse_scene(Document::parse(xml).ok()?.root_element(), None, 7, &mut 0)
    }

    #[test]
    fn pages_follow_the_dimension_order_and_the_channel_names() {
        let scene = parse(PIXELS).unwrap();
        assert_eq!(scene.planes, [[5, 3, 1], [6, 4, 2]]);
        assert_eq!(scene.pixel_size, Some(PixelSize { x: Mpp(0.25), y: Mpp(0.5) }));
        assert_eq!(parse(&PIXELS.replace("nm", "pixel")).unwrap().pixel_size, None);
        assert_eq!(parse(&PIXELS.replace("Blue", "DAPI")).unwrap().channel_count, None);
    }

    #[test]
    fn associated_images_are_recognised_by_their_last_word() {
        let names = ["a.svs - macro image", "LabelImage", "label study #1", "Scene #0"];
        assert_eq!(names.map(is_associated_image), [true, true, false, false]);
    }

    #[test]
    fn extreme_numbers_are_parsed_or_rejected_but_never_panic() {
        let tokens = ["0", "-1", "4294967295", "18446744073709551615", "", "XYZZZ"];
        let (mut rng, mut parsed_count) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..3000 {
            let mut parts: Vec<_> = PIXELS.split('"').collect();
            for _ in 0..3 {
                let index = rng.usize(..parts.len() / 2) * 2 + 1;
                parts[index] = rng.choice(tokens).unwrap();
            }
            parsed_count += parse(&parts.join("\""))
                .inspect(|scene| assert!(scene.planes.len() <= 8))
                .iter()
                .count();
        }
        assert!(parsed_count > 500, "{parsed_count}");
    }
}
