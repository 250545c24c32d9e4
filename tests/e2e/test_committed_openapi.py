"""docs/openapi.json is the server's own description."""

import json

from tests.e2e.support.program import REPOSITORY_ROOT


def test_committed_description_is_current(server):
    committed = json.loads((REPOSITORY_ROOT / "docs/openapi.json").read_text())
    assert server.get("/openapi.json").json() == committed, (
        "update it with: curl http://127.0.0.1:8080/openapi.json | jq . > docs/openapi.json"
    )
