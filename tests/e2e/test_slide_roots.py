"""Confinement of file access to the slide roots."""

import os

import pytest

from tests.e2e.support import slides
from tests.e2e.support.server import get_problem_detail


@pytest.fixture
def external_slide(tmp_path):
    return slides.write_tiled_tiff(tmp_path / "outside.tif", slides.crop_tissue(64))


def test_paths_and_symlinks_outside_roots_are_forbidden(server, slide_root, external_slide):
    (slide_root / "link.tif").symlink_to(external_slide)
    (slide_root / "linked").symlink_to(external_slide.parent)
    for path in [
        external_slide,
        external_slide.with_name("absent.tif"),
        os.path.relpath(external_slide, slide_root),
        "link.tif",
        "linked/outside.tif",
        "linked/absent.tif",
    ]:
        assert "outside the slide roots" in get_problem_detail(server.post_job(path), 403)
        for route in ["info", "thumbnail.jpeg", "image.dzi", "image_files/0/0_0.jpeg"]:
            assert server.get(f"/v1/slides/{route}", params={"path": str(path)}).status_code == 403
    assert not [
        slide for slide in server.get("/v1/slides").json() if slide["path"].startswith("link")
    ]
    assert server.get("/static/..%2FCargo.toml").status_code == 404


def test_symlink_within_roots_is_followed(server, slide_root):
    (slide_root / "alias.tif").symlink_to(slide_root / "field.tif")
    assert server.count_cells("alias.tif") == server.count_cells("field.tif")


def test_companion_files_outside_roots_are_forbidden(server, slide_root, external_slide):
    for name in ["named", "by-link"]:
        (slide_root / name).mkdir()
        (slide_root / f"{name}.mrxs").write_bytes(b"thumbnail")
        (slide_root / name / "Slidedat.ini").write_text("[GENERAL]\n")
    (slide_root / "named/Slidedat.ini").write_text(
        f"[DATAFILE]\nFILE_0={os.path.relpath(external_slide, slide_root / 'named')}\n"
    )
    (slide_root / "by-link/Data0000.dat").symlink_to(external_slide)
    vms_header = "[Virtual Microscope Specimen]\nNoJpegColumns=1\nNoJpegRows=1\n"
    (slide_root / "keys.vms").write_text(
        f"{vms_header}ImageFile={os.path.relpath(external_slide, slide_root)}\n"
    )
    (slide_root / "series").mkdir()
    (slide_root / "series/1.dcm").symlink_to(external_slide)

    for path in ["named.mrxs", "named", "by-link.mrxs", "keys.vms", "series"]:
        assert "leads outside" in get_problem_detail(server.post_job(path), 403), path
    assert [slide["path"] for slide in server.get("/v1/slides?q=named").json()] == ["named.mrxs"]


def test_fifo_is_rejected_without_blocking(server, slide_root):
    os.mkfifo(slide_root / "pipe")
    assert "not a slide" in get_problem_detail(server.post_job("pipe"), 422)
