"""Deep Zoom tiles of slides and overlays."""

import numpy as np

from tests.e2e.support import slides
from tests.e2e.support.server import decode_image, get_problem_detail


def test_slide_tiles_match_source_pixels(server):
    def get_slide_route(route):
        return server.get(f"/v1/slides/{route}", params={"path": "sample.svs"})

    assert 'Width="2220" Height="2967"' in get_slide_route("image.dzi").text
    tile = get_slide_route("image_files/12/4_7.jpeg")
    assert tile.headers["cache-control"].startswith("private, max-age=")
    expected = slides.read_sample()[1792:2048, 1024:1280]
    assert np.abs(np.asarray(decode_image(tile), int) - expected).mean() < 5
    assert decode_image(get_slide_route("image_files/11/4_5.jpeg")).size == (86, 204)
    assert decode_image(get_slide_route("image_files/0/0_0.jpeg")).size == (1, 1)
    for address in ["13/0_0", "12/9_0", "99/0_0"]:
        assert "no tile" in get_problem_detail(get_slide_route(f"image_files/{address}.jpeg"), 404)


def test_overlay_tiles_render_boxes_or_density_and_never_404(server, sample_job):
    def get_overlay_tile(layer, address, **query):
        name = f"overlays/{layer}/image_files/{address}.png"
        return np.asarray(decode_image(server.get_job_file(sample_job, name, **query)))

    alpha = get_overlay_tile("cells", "12/4_7")[..., 3]
    corners = np.floor(server.get_cells(sample_job)[:, :2] + 0.5).astype(int) - [1024, 1792]
    corners = corners[((corners >= 0) & (corners < 256)).all(1)]
    assert len(corners) > 10 and alpha[corners[:, 1], corners[:, 0]].all()
    assert 0.2 < (get_overlay_tile("cells", "8/0_0")[..., 3] > 0).mean() < 0.8
    assert get_overlay_tile("tissue", "8/0_0").any()
    assert not get_overlay_tile("cells", "12/0_6").any()
    assert not get_overlay_tile("cells", "8/0_0", min_score=1).any()
    assert 'Format="png"' in server.get_job_file(sample_job, "overlays/cells/image.dzi").text
