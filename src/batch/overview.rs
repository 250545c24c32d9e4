//! Writes a slide's `overview.png`.

use std::path::Path;

use crate::{
    error::Result,
    results::{OverviewLayout, SlideResult},
    storage::SlideLocation,
    subprocess::{ImageRequest, ReaderPool},
    util::write_atomically,
};

/// The slide's image, which can be rendered before the result exists.
pub struct Overview {
    layout: OverviewLayout,
    slide_jpeg: Vec<u8>,
}

impl Overview {
    pub async fn render(readers: ReaderPool, slide: SlideLocation) -> Result<Self> {
        let layout = OverviewLayout::new(readers.describe_slide(slide.clone()).await?.size);
        let request = ImageRequest { grid: layout.grid, area: layout.grid.bounds() };
        Ok(Self { slide_jpeg: readers.render_image(slide, request).await?, layout })
    }

    /// The page's title is the name of the slide's directory, which contains `path`.
    pub fn write(self, result: &SlideResult, path: &Path) -> Result<()> {
        let title = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let png = self.layout.render(result, &title, &self.slide_jpeg)?;
        Ok(write_atomically(path, |writer| writer.write_all(&png))?)
    }
}
