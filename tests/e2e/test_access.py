"""Host and origin checks, tokens and sessions."""

import pytest

from tests.e2e.support.program import run_lamella
from tests.e2e.support.server import Server, get_problem_detail

TOKEN = "correct-horse-battery"
ALLOWED_ORIGIN = "https://viewer.example.org"


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example.org"},
        {"Host": "localhost.example.org"},
        {"Origin": "https://elsewhere.example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ],
)
def test_foreign_host_or_origin_is_forbidden(server, headers):
    for response in [
        server.get("/v1/slides", headers=headers),
        server.post("/v1/jobs", headers=headers, content='{"slide": "field.tif"}'),
    ]:
        assert get_problem_detail(response, 403)
        assert "access-control-allow-origin" not in response.headers


def test_non_loopback_address_requires_token(slide_root, tmp_path):
    flags = ["--slides", slide_root, "--data", tmp_path, "--listen", "0.0.0.0:0"]
    result = run_lamella("serve", *flags, expect_success=False)
    assert "needs a token" in result.stderr


def test_token_session_and_allowed_origin(slide_root, tmp_path):
    with Server(
        slide_root, tmp_path, "--allow-origin", ALLOWED_ORIGIN + "/", env={"LAMELLA_TOKEN": TOKEN}
    ) as server:
        bearer = {"Authorization": f"Bearer {TOKEN}"}
        assert server.get("/healthz").status_code == server.get("/").status_code == 200
        for headers in [
            {},
            {"Authorization": "Bearer wrong"},
            {"Cookie": f"lamella_session={TOKEN}"},
        ]:
            for route in ["/v1/slides", "/v1/jobs", "/metrics"]:
                assert "token" in get_problem_detail(server.get(route, headers=headers), 401)

        preflight_headers = {"Origin": ALLOWED_ORIGIN, "Access-Control-Request-Method": "POST"}
        response = server.http.options("/v1/jobs", headers=preflight_headers)
        assert response.headers["access-control-allow-origin"] == ALLOWED_ORIGIN
        response = server.get(
            "/v1/jobs", headers=bearer | {"Origin": ALLOWED_ORIGIN, "Host": "lamella.example.org"}
        )
        assert response.status_code == 200
        assert response.headers["access-control-allow-origin"] == ALLOWED_ORIGIN

        cookie = server.post("/v1/session", headers=bearer).headers["set-cookie"]
        assert "HttpOnly" in cookie and TOKEN not in cookie
        assert server.get("/v1/slides").status_code == 200
        assert server.get("/v1/slides", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
