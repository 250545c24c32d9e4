"""Runs SeaweedFS on loopback, behind a proxy that records requests and injects faults."""

import contextlib
import http.client
import http.server
import json
import shutil
import subprocess
import threading
import time
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

import httpx

from .program import REPOSITORY_ROOT, reserve_port, wait_until

BUCKET, ACCESS_KEY, SECRET_KEY = "lab", "dummy-access-key", "dummy-secret-key"
IDENTITIES = [
    {
        "name": "lamella",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Read", "List"],
    },
    # Uploads are unsigned, and reads must be signed.
    {"name": "anonymous", "actions": ["Write"]},
]


def find_seaweedfs():
    return shutil.which("weed") or shutil.which(REPOSITORY_ROOT / ".venv/seaweedfs/bin/weed")


class SeaweedFS(contextlib.AbstractContextManager):
    def __init__(self, directory):
        config = Path(directory) / "identities.json"
        config.write_text(json.dumps({"identities": IDENTITIES}))
        services = ["master", "volume", "filer", "s3"]
        with contextlib.ExitStack() as stack:
            names = [f"{name}.port{suffix}" for name in services for suffix in ("", ".grpc")]
            ports = {name: stack.enter_context(reserve_port()) for name in names}
        flags = [f"-{name}={port}" for name, port in ports.items()]
        flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        flags += ["-s3", f"-s3.config={config}", "-s3.port.iceberg=0", "-master.peers=none"]
        flags += [f"-dir={directory}", "-volume.max=32", "-volume.minFreeSpace=0"]
        flags += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        with (Path(directory) / "log").open("w") as log:
            self.process = subprocess.Popen(
                [find_seaweedfs(), "server", *flags], cwd=directory, stdout=log, stderr=log, env={}
            )
        self.port = ports["s3.port"]
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}/{BUCKET}", trust_env=False, timeout=120
        )

        def create_bucket():
            assert self.process.poll() is None, (Path(directory) / "log").read_text()
            with contextlib.suppress(httpx.TransportError):
                self.http.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/")
                return self.http.put("ready", content=b"ready").is_success

        try:
            wait_until(lambda: create_bucket() or time.sleep(0.1))
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def upload(self, path, key):
        """Uploads a file, or the files under a directory. Returns the URL."""
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file():
                file_key = urllib.parse.quote(str(key / file.relative_to(path)))
                self.http.put(file_key, content=file.read_bytes()).raise_for_status()
        return f"s3://{BUCKET}/{key}"


@dataclass
class Request:
    method: str
    target: str
    byte_count: int = 0


class Proxy(http.server.ThreadingHTTPServer):
    """`get_fault(request)` may return "status", "disconnect" or "truncate"."""

    request_queue_size = 256

    def __init__(self, seaweedfs, latency=0.0):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.upstream_port, self.latency = seaweedfs.port, latency
        self.requests = []
        self.get_fault = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client may exit during a request."""

    def get_environment(self, cache_directory, **variables):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "LAMELLA_CACHE": str(cache_directory),
            **variables,
        }

    def count_bytes(self):
        return sum(request.byte_count for request in self.requests)


class ProxyHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)

    def finish(self):
        self.upstream.close()
        super().finish()

    def forward_request(self):
        request = Request(self.command, self.path)
        self.server.requests.append(request)
        time.sleep(self.server.latency)
        fault = self.server.get_fault(request)
        self.close_connection = fault is not None
        if fault == "status":
            self.send_error(503)
        if fault in ("status", "disconnect"):
            return
        # The Host header is signed, so it is forwarded as it is.
        self.upstream.request(self.command, self.path, headers=dict(self.headers))
        response = self.upstream.getresponse()
        body = response.read()
        self.send_response_only(response.status)
        headers = {name.lower(): value for name, value in response.getheaders()}
        headers.pop("transfer-encoding", None)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        request.byte_count = len(body) // 2 if fault == "truncate" else len(body)
        self.wfile.write(body[: request.byte_count])

    do_GET = do_HEAD = forward_request

    def log_message(self, *_):
        pass
