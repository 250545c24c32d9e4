"""Job routes and request validation."""

import json

import numpy as np
import pytest

from tests.e2e.support import slides
from tests.e2e.support.geometry import make_rectangle
from tests.e2e.support.server import get_problem_detail

SELF_INTERSECTING_RING = np.random.default_rng(0).integers(0, 500, (20_000, 2)).tolist()


def test_job_progresses_from_202_to_complete_summary(server, slide_root):
    response = server.post_job(
        slides.write_tiled_tiff(slide_root / "progress.tif", slides.make_mosaic(4, 4))
    )
    job = response.json()
    assert response.status_code == 202
    assert response.headers["location"] == f"/v1/jobs/{job['id']}"
    assert (job["summary"], job["error"]) == (None, None)
    assert "no result" in get_problem_detail(server.get(f"/v1/jobs/{job['id']}/cells.geojson"), 409)

    lines = server.get_job_file(job, "events").text.splitlines()
    events = [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]
    progress = [event["progress"] for event in events]
    assert progress == sorted(progress)
    assert (events[-1]["status"], progress[-1]) == ("done", 1)
    assert events[-1] == server.get_job(job) == server.get("/v1/jobs").json()[0]

    summary = events[-1]["summary"]
    assert summary["slide"]["mpp_source"] == "slide"
    assert summary["cells"]["by_class"] == {"nucleus": summary["cells"]["count"]}
    # The slide is 1.024 mm square, and is all tissue without artefacts.
    expected_area, exported_count = 1.024**2, len(server.get_cells(job))
    assert summary["cells"]["count"] == exported_count > 1000
    assert summary["cells"]["per_mm2"] == pytest.approx(exported_count / expected_area, rel=0.02)
    assert summary["tissue"]["area_mm2"] == pytest.approx(expected_area, rel=0.02)
    assert summary["clean"]["area_mm2"] == pytest.approx(expected_area, rel=0.03)
    assert summary["device"] in ("cpu", "cuda")
    assert len(summary["models"]["detector"]["sha256"]) == 64
    assert summary["options"]["overlap"] == 0.5


def test_omitted_task_has_null_summary_and_no_export(server):
    job = server.run_job("field.tif", tasks=["cells"])
    assert (job["summary"]["artefacts"], job["summary"]["clean"]) == (None, None)
    assert "`tasks`" in get_problem_detail(
        server.get(f"/v1/jobs/{job['id']}/artefacts.geojson"), 404
    )


def test_min_score_overrides_card_threshold(server):
    cells = server.get_cells(server.run_job("field.tif"))
    assert server.count_cells("field.tif", min_score=0.6) == pytest.approx(
        (cells[:, 4] >= 0.6).sum(), abs=1
    )
    assert server.count_cells("field.tif", min_score=0.05) > len(cells)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"overlapp": 0.5}, "unknown field `overlapp`"),
        ({"overlap": 0.99}, "`overlap` must be from 0 to 0.75"),
        ({"overlap": "half"}, "`overlap`"),
        ({"mpp": -1}, "`mpp` must be from 0.05 to 40"),
        ({"min_score": 50}, "`min_score`"),
        ({"tasks": []}, "`tasks`"),
        ({"tasks": ["glands"]}, "`glands`"),
        ({"tissue": "otsu"}, "`adaptive`"),
        ({"detector": "../nuclei"}, "there are: artefacts"),
        ({"detector": "artefacts"}, "not a detector"),
        ({"region": {"type": "Point", "coordinates": [1, 1]}}, "no polygon"),
        ({"region": make_rectangle(600, 0, 700, 50)}, "outside the slide"),
        ({"region": make_rectangle(0, 0, 1e12, 50)}, "within 10000000 pixels"),
        ({"region": {"type": "Polygon", "coordinates": [[[1, 1]] * 200_001]}}, "limits are"),
        ({"region": {"type": "Polygon", "coordinates": [SELF_INTERSECTING_RING]}}, "too tangled"),
    ],
)
def test_invalid_option_is_named_in_error(server, options, expected_message):
    assert expected_message in get_problem_detail(server.post_job("field.tif", **options), 422)


def test_client_errors_are_problem_documents(server, sample_job):
    job = f"/v1/jobs/{sample_job['id']}"
    assert "not JSON" in get_problem_detail(server.post("/v1/jobs", content="{"), 400)
    assert "`slide`" in get_problem_detail(server.post("/v1/jobs", json={"path": "field.tif"}), 422)
    assert "`wait`" in get_problem_detail(server.post_job("field.tif", wait=-1), 400)
    assert "16 MiB" in get_problem_detail(
        server.post("/v1/jobs", content=b" " * (16 << 20) + b"{"), 413
    )
    assert "no job" in get_problem_detail(server.get("/v1/jobs/nothing"), 404)
    assert "/docs" in get_problem_detail(server.get("/v2"), 404)
    assert "method" in get_problem_detail(server.http.put("/v1/jobs"), 405)
    assert "cells.geojson" in get_problem_detail(server.get(f"{job}/cells.shp"), 404)
    assert "`bbox`" in get_problem_detail(server.get(f"{job}/cells.csv?bbox=1,2,3"), 400)
    assert "`box`" in get_problem_detail(server.get(f"{job}/cells.csv?box=1,2,3,4"), 400)
    assert "nucleus" in get_problem_detail(server.get(f"{job}/cells.csv?class=mitosis"), 400)
    assert "cannot be cancelled" in get_problem_detail(server.post(f"{job}/cancel"), 409)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_request_with_crlf_and_bom_is_parsed(server, encoding):
    body = '{\r\n"slide": "field.tif"\r\n}\r\n'.encode(encoding)
    assert server.post("/v1/jobs?wait=60", content=body).json()["status"] == "done"


def test_probes_models_and_metrics_routes(server, sample_job):
    assert server.get("/healthz").status_code == server.get("/readyz").status_code == 200
    models = {model["name"]: model for model in server.get("/v1/models").json()}
    assert (models["nuclei"]["task"], models["artefacts"]["task"]) == ("detect", "segment")
    assert all(
        model["training"]["data"] and model["training"]["licence"] for model in models.values()
    )
    server.run_job("field.tif")
    done_count = len(server.get("/v1/jobs", params={"status": "done", "limit": 1000}).json())
    metrics = server.get("/metrics").text
    assert done_count >= 2
    assert f'lamella_jobs{{status="done"}} {done_count}' in metrics.splitlines()
    assert 'lamella_http_request_duration_seconds_count{route="/v1/jobs",status="200"}' in metrics
