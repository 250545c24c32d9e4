"""Analyses a slide and loads its cells into GeoPandas.

Usage: python cells_in_geopandas.py SERVER SLIDE
"""

import io
import sys

import geopandas
import httpx

server, slide = sys.argv[1:]
with httpx.Client(base_url=server, timeout=None) as client:
    job = client.post("/v1/jobs", params={"wait": 3600}, json={"slide": slide}).json()
    if job["status"] != "done":
        sys.exit(job.get("detail") or job["error"] or job["status"])
    parquet = client.get(f"/v1/jobs/{job['id']}/cells.parquet").raise_for_status()

cells = geopandas.read_parquet(io.BytesIO(parquet.content))
areas_um2 = cells.area * job["summary"]["slide"]["mpp"] ** 2
print(f"{len(cells)} cells, with a median box of {areas_um2.median():.0f} µm²")
