//! Reads the XML that ASAP and Aperio's ImageScope write.

use euclid::Vector2D;
use roxmltree::{Document, Node};

use super::{Annotation, Annotations, strokes::join_strokes};
use crate::geometry::{Shape, SlideBox, SlidePoint, SlidePx};

const ELLIPSE_VERTEX_COUNT: u32 = 32;

impl Annotations {
    /// Both formats count from the corner of the file's image, in which the slide starts at `origin`.
    pub fn from_xml(text: &str, origin: Vector2D<f64, SlidePx>) -> Result<Self, String> {
        let document = Document::parse(text).map_err(|error| format!("it is not XML: {error}"))?;
        let (root, mut annotations) = (document.root_element(), Self::default());
        let is_asap = match root.tag_name().name() {
            "ASAP_Annotations" => true,
            "Annotations" => false,
            other => {
                return Err(format!(
                    "it is neither ASAP's nor Aperio's XML: it starts with <{other}>"
                ));
            }
        };
        for annotation in find_elements(root, "Annotation") {
            match is_asap {
                true => annotations.add_asap(annotation, origin)?,
                false => annotations.add_aperio_layer(annotation, origin)?,
            }
        }
        Ok(annotations)
    }

    fn add_asap(
        &mut self,
        annotation: Node<'_, '_>,
        origin: Vector2D<f64, SlidePx>,
    ) -> Result<(), String> {
        let vertices = parse_points(annotation, "Coordinate", origin)?;
        let class = get_label(annotation, "PartOfGroup");
        match annotation.attribute("Type") {
            Some("Polygon" | "Rectangle" | "Spline") => self.add_ring(vertices, class, &[]),
            Some("Dot" | "PointSet") => {
                self.add_points(vertices, class);
                self.skipped_feature_count += 1;
            }
            _ => self.skipped_feature_count += 1,
        }
        Ok(())
    }

    /// A negative region is a hole in its layer's other regions.
    fn add_aperio_layer(
        &mut self,
        layer: Node<'_, '_>,
        origin: Vector2D<f64, SlidePx>,
    ) -> Result<(), String> {
        let (negative, positive): (Vec<_>, Vec<_>) = find_elements(layer, "Region")
            .partition(|region| region.attribute("NegativeROA") == Some("1"));
        let holes: Vec<_> =
            parse_aperio_rings(&negative, origin)?.into_iter().map(|(_, ring)| ring).collect();
        for (index, ring) in parse_aperio_rings(&positive, origin)? {
            let class = get_label(layer, "Name").or(get_label(positive[index], "Text"));
            self.add_ring(ring, class, &holes);
        }
        Ok(())
    }

    fn add_ring(&mut self, ring: Vec<SlidePoint>, class: Option<&str>, holes: &[Vec<SlidePoint>]) {
        if ring.len() < 3 {
            self.skipped_feature_count += 1;
            return;
        }
        let bounds = SlideBox::from_points(&ring);
        let overlapping_holes =
            holes.iter().filter(|hole| bounds.intersects(&SlideBox::from_points(*hole)));
        let rings = std::iter::once(ring).chain(overlapping_holes.cloned()).collect();
        self.areas.push(Annotation {
            name: None,
            class: class.map(str::to_owned),
            polygons: vec![rings],
        });
    }
}

/// Returns each ring with the index of its first region.
fn parse_aperio_rings(
    regions: &[Node<'_, '_>],
    origin: Vector2D<f64, SlidePx>,
) -> Result<Vec<(usize, Vec<SlidePoint>)>, String> {
    let mut strokes = vec![Vec::new(); regions.len()];
    let mut shapes = strokes.clone();
    for (index, region) in regions.iter().enumerate() {
        let vertices = parse_points(*region, "Vertex", origin)?;
        match (region.attribute("Type"), vertices.len()) {
            (Some("0"), _) => strokes[index] = vertices,
            (Some("2"), 2) => shapes[index] = create_ellipse(SlideBox::from_points(vertices)),
            _ => shapes[index] = vertices,
        }
    }
    let mut rings = join_strokes(&strokes);
    for (index, ring) in &mut rings {
        ring.append(&mut shapes[*index]);
    }
    Ok(rings)
}

fn find_elements<'a, 'input>(
    node: Node<'a, 'input>,
    tag: &'static str,
) -> impl Iterator<Item = Node<'a, 'input>> {
    node.descendants().filter(move |node| node.has_tag_name(tag))
}

fn get_label<'a>(node: Node<'a, '_>, attribute: &str) -> Option<&'a str> {
    node.attribute(attribute).filter(|label| !["", "None", "null"].contains(label))
}

fn parse_points(
    node: Node<'_, '_>,
    tag: &'static str,
    origin: Vector2D<f64, SlidePx>,
) -> Result<Vec<SlidePoint>, String> {
    let parse_coordinate = |point: Node<'_, '_>, axis: &str| {
        let text = point.attribute(axis).unwrap_or_default();
        // ASAP writes the locale's decimal separator, and never a thousands separator.
        let value = text
            .trim()
            .replace(',', ".")
            .parse()
            .ok()
            .filter(|value: &f64| value.abs() <= Shape::MAX_COORDINATE / 2.0);
        value.ok_or_else(|| {
            format!(
                "line {}: {axis}={text:?} is not a coordinate",
                point.document().text_pos_at(point.range().start).row
            )
        })
    };
    find_elements(node, tag)
        .map(|point| {
            Ok(SlidePoint::new(parse_coordinate(point, "X")?, parse_coordinate(point, "Y")?)
                - origin)
        })
        .collect()
}

fn create_ellipse(bounds: SlideBox) -> Vec<SlidePoint> {
    let angles = (0..ELLIPSE_VERTEX_COUNT)
        .map(|step| f64::from(step) / f64::from(ELLIPSE_VERTEX_COUNT) * std::f64::consts::TAU);
    angles
        .map(|angle| {
            bounds.center()
                + euclid::vec2(angle.cos() * bounds.width(), angle.sin() * bounds.height()) / 2.0
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const APERIO: &str = r#"<Annotations><Annotation Name="tumour"><Regions>
        <Region Type="1"><Vertex X="10" Y="10"/><Vertex X="20" Y="10"/><Vertex X="20" Y="20"/><Vertex X="10" Y="20"/></Region>
        <Region Type="0" NegativeROA="1"><Vertex X="12" Y="12"/><Vertex X="14" Y="12"/><Vertex X="12" Y="14"/></Region>
        <Region Type="2"><Vertex X="50" Y="50"/><Vertex X="70" Y="60"/></Region>
        <Region Type="4"><Vertex X="0" Y="0"/><Vertex X="9" Y="9"/></Region>
        </Regions></Annotation></Annotations>"#;

    #[test]
    fn aperio_has_holes_ellipses_and_rulers() {
        let read = Annotations::from_xml(APERIO, euclid::vec2(10.0, 0.0)).unwrap();
        let areas: Vec<_> = read.areas.iter().map(|area| area.shape().area().round()).collect();
        assert_eq!((areas, read.skipped_feature_count), (vec![98.0, 156.0], 1));
        assert_eq!(read.areas[0].shape().bounds().min, SlidePoint::new(0.0, 10.0));
        assert_eq!(read.areas[1].class.as_deref(), Some("tumour"));
    }

    #[test]
    fn asap_takes_its_group_as_the_class_and_a_decimal_comma() {
        let text = r#"<ASAP_Annotations><Annotations><Annotation Type="Polygon" PartOfGroup="benign">
            <Coordinate X="0" Y="0"/><Coordinate X="2,5" Y="0"/><Coordinate X="0" Y="4"/></Annotation>
            <Annotation Type="Dot" PartOfGroup="None"><Coordinate X="1" Y="1"/></Annotation></Annotations></ASAP_Annotations>"#;
        let read = Annotations::from_xml(text, Vector2D::zero()).unwrap();
        assert_eq!(
            (
                read.areas[0].shape().area(),
                read.areas[0].class.as_deref(),
                read.skipped_feature_count
            ),
            (5.0, Some("benign"), 1)
        );
        assert_eq!(read.points[0].position, SlidePoint::new(1.0, 1.0));
    }

    #[test]
    fn mutated_documents_are_read_or_rejected_but_never_panic() {
        super::super::geojson_reader::tests::fuzz(APERIO, |text| {
            Annotations::from_xml(text, Vector2D::zero()).ok()
        });
    }
}
