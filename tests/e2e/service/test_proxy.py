"""The server behind a real nginx, with TLS and a path prefix."""

import contextlib
import shutil
import ssl
import subprocess
from urllib.parse import urljoin

import httpx
import pytest

from tests.e2e.support.program import REPOSITORY_ROOT, reserve_port, wait_until
from tests.e2e.support.server import Server

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")


@contextlib.contextmanager
def run_nginx(directory, port, location):
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=127.0.0.1"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                {location}
            }}
        }}""")
    process = subprocess.Popen([NGINX, "-p", directory, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_until((directory / "nginx.pid").exists, 10)
        yield ssl.create_default_context(cafile=directory / "cert.pem")
    finally:
        process.kill()
        process.wait()


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
@pytest.mark.parametrize("is_documented_configuration", [False, True])
def test_api_works_under_a_path_prefix_with_tls(slide_root, tmp_path, is_documented_configuration):
    with reserve_port() as port:
        origin = f"https://127.0.0.1:{port}"
    url, location = (
        f"{origin}/lamella/",
        "location /lamella/ { proxy_pass http://127.0.0.1:8080/; }",
    )
    if is_documented_configuration:
        location = (REPOSITORY_ROOT / "examples/nginx.conf").read_text()
    flags = ["--public-url", url, "--token", "secret", "--threads", 1]
    with (
        Server(slide_root, tmp_path / "data", *flags) as server,
        run_nginx(tmp_path, port, location.replace("http://127.0.0.1:8080", server.url)) as tls,
        httpx.Client(base_url=url, verify=tls, trust_env=False, timeout=60) as client,
    ):
        response = client.post("v1/session", headers={"Authorization": "Bearer secret"})
        assert "; Secure" in response.headers["set-cookie"]
        response = client.post("v1/jobs", json={"slide": "long.tif"}, headers={"Origin": origin})
        job_url = urljoin(url, response.headers["location"])
        assert job_url == f"{url}v1/jobs/{response.json()['id']}"
        with client.stream("GET", f"{job_url}/events") as events:
            assert next(events.iter_lines()).startswith("data: {")
            assert client.get(job_url).json()["status"] in ("queued", "running")

        (api_server,) = client.get("openapi.json").json()["servers"]
        assert urljoin(f"{url}openapi.json", api_server["url"]) == url
        foreign_origin = {"Origin": "https://elsewhere.example.org"}
        assert client.post(f"{job_url}/cancel", headers=foreign_origin).status_code == 403
