"""Slides in S3, against a real server on loopback. Every process gets dummy credentials."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from pydicom import uid

from tests.e2e.formats.writers import OME_METADATA, write_czi, write_dicom, write_ome_images
from tests.e2e.support import slides
from tests.e2e.support.cluster import Temporal, Worker, find_temporal
from tests.e2e.support.geometry import make_rectangle
from tests.e2e.support.program import read_counts, run_lamella, wait_until
from tests.e2e.support.s3 import ACCESS_KEY, SECRET_KEY, Proxy, SeaweedFS, find_seaweedfs
from tests.e2e.support.server import Server, get_problem_detail

ROOT = "s3://lab/study"


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory):
    if not find_seaweedfs():
        pytest.skip("weed is not on PATH")
    with SeaweedFS(tmp_path_factory.mktemp("seaweedfs")) as seaweedfs:
        yield seaweedfs


@pytest.fixture(scope="module")
def shared_proxy(seaweedfs):
    with Proxy(seaweedfs) as proxy:
        yield proxy


@pytest.fixture
def proxy(shared_proxy):
    shared_proxy.requests.clear()
    yield shared_proxy
    shared_proxy.get_fault = lambda request: None


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def s3_server(shared_proxy, slide_root, cache_directory, tmp_path_factory):
    """It has a local root too."""
    env = shared_proxy.get_environment(cache_directory, LAMELLA_LOG="trace")
    with Server(f"{ROOT}:{slide_root}", tmp_path_factory.mktemp("data"), env=env) as server:
        yield server


@pytest.fixture
def upload(seaweedfs):
    return lambda path, key=None: seaweedfs.upload(path, Path("study", key or path.name))


def list_cached_names(cache_directory):
    return {path.name for path in cache_directory.glob("*/*/files/*")}


def write_unique_slide(path, seed):
    """No result or cached range of another test matches it."""
    pixels = np.roll(slides.make_mosaic(2, 2), 16 * seed, axis=0)
    return slides.write_tiled_tiff(path, pixels, levels=2)


def write_series(path, **options):
    for index, step in enumerate([1, 2]):
        pixels = [slides.crop_tissue()[::step, ::step]]
        write_dicom(path / f"{index}", pixels, uid.JPEGBaseline8Bit, mpp=0.5 * step, **options)


def write_tiff(**tags):
    return lambda path: slides.write_tiled_tiff(path, slides.crop_tissue(), **tags)


# The writer, and the files that must be downloaded.
FORMATS = {
    "aperio 100%+é.svs": (write_tiff(levels=2, **slides.APERIO_TAGS), set()),
    "bounds.tif": (write_tiff(empty_tiles=(1, 2)), set()),
    "s3-series": (write_series, set()),
    "s3-scene.czi": (lambda path: write_czi(path, [[slides.crop_tissue()]]), {"s3-scene.czi"}),
    "no-offset-table": (lambda path: write_series(path, offset_table=None), {"0"}),
    "s3-photo.png": (lambda path: slides.write_image(path, slides.crop_tissue()), {"s3-photo.png"}),
    "trestle.tif": (write_tiff(software="MedScan", description="a=b"), {"trestle.tif"}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_object_gives_the_result_of_the_file(s3_server, slide_root, cache_directory, upload, name):
    (write_slide, expected_downloads), path = FORMATS[name], slide_root / name
    write_slide(path)
    url, earlier_downloads = upload(path), list_cached_names(cache_directory)
    remote, local = (s3_server.run_job(slide, mpp=0.5) for slide in (url, path))
    assert {**remote["summary"], "timings": 0} == {**local["summary"], "timings": 0}
    assert np.array_equal(s3_server.get_cells(remote), s3_server.get_cells(local))
    assert remote["summary"]["cells"]["count"] > 100
    assert list_cached_names(cache_directory) - earlier_downloads == expected_downloads

    route = "/v1/slides/image_files/9/0_0.jpeg"
    tiles = [s3_server.get(route, params={"path": str(slide)}) for slide in (url, path)]
    assert tiles[0].raise_for_status().content == tiles[1].content


def test_region_fetches_part_of_the_object_in_few_requests(s3_server, slide_root, upload, proxy):
    path = slide_root / "long.tif"
    region = make_rectangle(1500, 1500, 2300, 2300)
    s3_server.run_job(upload(path, "ranges.tif"), region=region, tasks="tissue,cells")
    assert proxy.count_bytes() < 0.7 * path.stat().st_size

    proxy.requests.clear()
    s3_server.get("/v1/slides/thumbnail.jpeg?path=ranges.tif").raise_for_status()
    with tifffile.TiffFile(path) as tiff:
        assert len(proxy.requests) < len(tiff.pages[0].dataoffsets) / 5


def test_list_has_slides_series_and_scenes(s3_server, upload, tmp_path):
    write_series(tmp_path / "series")
    write_ome_images(tmp_path / "two.ome.tif", [(slides.crop_tissue(128), OME_METADATA)] * 2)
    for name in ["a.svs", "a.txt", ".hidden/a.svs", "m.mrxs", "m/preview.jpg", "notes/README"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text")
    url = upload(tmp_path, "listed")
    rows = s3_server.get("/v1/slides?q=listed").json()
    assert [(row["path"].removeprefix(url), row.get("scene")) for row in rows] == [
        *[("/a.svs", None), ("/m.mrxs", None), ("/series", None)],
        *[("/two.ome.tif", 0), ("/two.ome.tif", 1)],
    ]


def test_only_listed_prefixes_are_requested(s3_server, seaweedfs, slide_root, proxy):
    url = seaweedfs.upload(slide_root / "field.tif", Path("study-2/private.tif"))
    for slide in [url, f"{ROOT}/../study-2/private.tif", "s3://other/study/private.tif"]:
        assert "outside the slide roots" in get_problem_detail(s3_server.post_job(slide), 403)
    assert not proxy.requests
    assert "does not exist" in get_problem_detail(s3_server.post_job(f"{ROOT}/absent.svs"), 404)


def test_key_file_cannot_name_a_local_file(s3_server, upload, tmp_path):
    image = slides.write_image(tmp_path / "local.jpg", slides.crop_tissue())
    key_file = tmp_path / "escape.vms"
    header = "[Virtual Microscope Specimen]\nNoJpegColumns=1\nNoJpegRows=1\n"
    key_file.write_text(f"{header}ImageFile={'../' * 20}{image}\n")
    assert "outside its directory" in get_problem_detail(s3_server.post_job(upload(key_file)), 403)


def test_new_etag_is_a_new_version(s3_server, upload, tmp_path):
    url = upload(write_unique_slide(tmp_path / "versioned.tif", 1))
    first = s3_server.run_job(url, tasks="tissue")
    assert not s3_server.get_job(first).get("slide_changed")
    upload(slides.write_tiled_tiff(tmp_path / "versioned.tif", slides.crop_tissue()))
    assert s3_server.get_job(first)["slide_changed"]
    assert s3_server.run_job(url, tasks="tissue")["summary"]["slide"]["width"] == 512


def fail_during_analysis(s3_server, proxy, url, inject_fault):
    """Calls `inject_fault` for each read after the job has started, and returns the job."""

    def get_fault(request):
        is_running = s3_server.get("/v1/jobs?status=running").json()
        return inject_fault() if request.method == "GET" and is_running else None

    proxy.get_fault = get_fault
    return s3_server.post_job(url, wait=600).json()


def test_change_during_a_job_fails_it(s3_server, upload, proxy, tmp_path):
    url, counter = upload(write_unique_slide(tmp_path / "changing.tif", 2)), itertools.count()

    def replace_object():
        if next(counter) == 2:
            upload(write_unique_slide(tmp_path / "changing.tif", 3))

    job = fail_during_analysis(s3_server, proxy, url, replace_object)
    assert job["status"] == "failed" and "changed while it was being" in job["error"]


def test_network_errors_are_retried(s3_server, slide_root, upload, proxy):
    path = write_unique_slide(slide_root / "flaky.tif", 4)
    faults = itertools.cycle(["status", None, "disconnect", None, "truncate", None])
    proxy.get_fault = lambda request: next(faults)
    remote, local = s3_server.run_job(upload(path)), s3_server.run_job(path)
    assert remote["summary"]["unread"]["area_mm2"] == 0
    assert np.array_equal(s3_server.get_cells(remote), s3_server.get_cells(local))


def test_outage_fails_the_job_and_leaves_no_unread_area(s3_server, upload, proxy, tmp_path):
    url, counter = upload(write_unique_slide(tmp_path / "outage.tif", 5)), itertools.count()
    job = fail_during_analysis(
        s3_server, proxy, url, lambda: "status" * (next(counter) > 4) or None
    )
    assert job["status"] == "failed" and "503" in job["error"] and "damaged" not in job["error"]
    proxy.get_fault = lambda request: None
    assert s3_server.run_job(url)["summary"]["unread"]["area_mm2"] == 0
    assert ACCESS_KEY not in s3_server.read_log() and SECRET_KEY not in s3_server.read_log()


def test_wrong_credentials_are_reported_and_not_printed(proxy, tmp_path):
    secrets = {"AWS_SECRET_ACCESS_KEY": "wrong-secret", "AWS_SESSION_TOKEN": "dummy-token"}
    env = proxy.get_environment(tmp_path, LAMELLA_LOG="trace", **secrets)
    flags = ["--slides", ROOT, "--data", tmp_path, "--listen", "127.0.0.1:0"]
    message = run_lamella("serve", *flags, env=env, expect_success=False).stderr
    assert "check the credentials" in message
    assert not any(secret in message for secret in [ACCESS_KEY, *secrets.values()])


def test_cache_stays_within_its_limit(proxy, upload, tmp_path):
    (directory := tmp_path / "photos").mkdir()
    for name, size in [("a", 200), ("b", 201), ("large", 400)]:
        slides.write_image(directory / f"{name}.png", slides.crop_tissue(size))
    limit = 1.5 * (directory / "a.png").stat().st_size
    env = proxy.get_environment(tmp_path / "cache", LAMELLA_CACHE_GIGABYTES=str(limit / 1e9))
    flags = ["--out", tmp_path / "out", "--mpp", 0.5, "--tasks", "tissue"]
    run_lamella("analyze", upload(directory), *flags, env=env, expect_success=False)
    rows = read_counts(tmp_path / "out")
    assert [row["status"] for row in rows] == ["done", "done", "failed"]
    assert "exceed LAMELLA_CACHE_GIGABYTES" in rows[2]["error"]
    assert list_cached_names(tmp_path / "cache") == {"b.png"}


def test_sheet_gives_the_same_rows_by_both_interfaces(
    s3_server, slide_root, upload, proxy, tmp_path
):
    (directory := tmp_path / "cohort").mkdir()
    for name in ["a.tif", "copy.tif"]:
        shutil.copy(slide_root / "field.tif", directory / name)
    (directory / "region.geojson").write_text(json.dumps(make_rectangle(0, 0, 200, 200)))
    sheet = f"slide,region\ncohort/a.tif,\n{ROOT}/cohort/copy.tif,cohort/region.geojson\nno.tif,\n"
    (tmp_path / "sheet.csv").write_text(sheet)
    upload(directory)
    flags = ["--manifest", upload(tmp_path / "sheet.csv"), "--out", tmp_path / "out"]
    run_lamella("analyze", *flags, env=proxy.get_environment(tmp_path), expect_success=False)
    tables = [read_counts(tmp_path / "out"), s3_server.get_batch_table(s3_server.run_batch(sheet))]
    rows = [[(row["slide"], row["status"], row["cells"]) for row in table] for table in tables]
    assert rows[0] == rows[1] and [row[1] for row in rows[0]] == ["done", "done", "failed"]
    assert int(rows[0][0][2]) > 2 * int(rows[0][1][2]) > 0
    assert tables[0][0]["path"] == f"{ROOT}/cohort/a.tif"


@pytest.mark.skipif(not find_temporal(), reason="temporal is not on PATH")
def test_worker_reads_from_s3(s3_server, upload, proxy, tmp_path):
    url, env = (
        upload(write_unique_slide(tmp_path / "shards.tif", 6)),
        proxy.get_environment(tmp_path),
    )
    with (
        Temporal() as temporal,
        Server(ROOT, tmp_path / "data", *temporal.get_flags("s3"), env=env) as coordinator,
        Worker(coordinator) as worker,
    ):
        cells = coordinator.get_cells(coordinator.run_job("shards.tif"))
        wait_until(lambda: "done" in worker.read_log())
    assert np.array_equal(cells, s3_server.get_cells(s3_server.run_job(url)))


def test_real_files_are_described_and_drawn_as_on_disk(
    real_data_directory, upload, proxy, tmp_path
):
    directories = [real_data_directory / name for name in ["awkward", "regressions/formats"]]
    paths = [path for directory in directories for path in sorted(directory.iterdir())]
    roots, env = f"{ROOT}:{real_data_directory}", proxy.get_environment(tmp_path)
    with Server(roots, tmp_path / "data", env=env) as server:
        for path in paths:
            slide_paths = [upload(path, f"real/{path.name}"), str(path)]
            remote, local = (
                server.get("/v1/slides/thumbnail.jpeg", params={"path": slide, "scene": 0})
                for slide in slide_paths
            )
            assert remote.status_code == local.status_code, (path.name, remote.text)
            assert remote.is_error or remote.content == local.content, path.name
            remote, local = (
                server.get("/v1/slides/info", params={"path": slide, "scene": 0}).json()
                for slide in slide_paths
            )
            for key in ["width", "height", "mpp"]:
                assert remote.get(key) == local.get(key), path.name
    # OpenSlide reads the first, is tried on the second, and the third has no offset table.
    expected = {"fluorescence.ndpi", "webp-tiles.tiff", "camelyon-jpeg.dcm"}
    assert list_cached_names(tmp_path) == expected
