"""Submits a sample sheet, waits, and plots cell density by the sheet's column `group`.

Usage: python cohort.py SHEET.csv [http://127.0.0.1:8080]
Needs httpx, pandas, pyarrow and matplotlib. Each `# %%` starts a notebook cell.
"""

# %% Submit the sheet. Its paths are relative to a slide root.
import io
import sys
from pathlib import Path

import httpx
import pandas

sheet = Path(sys.argv[1]).read_bytes()
server = httpx.Client(base_url=[*sys.argv, "http://127.0.0.1:8080"][2], timeout=60)
response = server.post("/v1/batches", content=sheet, headers={"Content-Type": "text/csv"})
if response.is_error:
    sys.exit(response.json()["detail"])
route = f"/v1/batches/{response.json()['id']}"

# %% Wait. The stream of events ends when the batch does.
with server.stream("GET", f"{route}/events") as events:
    for line in events.iter_lines():
        if line.startswith("data:"):
            print(line, file=sys.stderr)

# %% Load the table. A slide that failed has a row too, with its error.
content = server.get(f"{route}/counts.parquet").raise_for_status().content
table = pandas.read_parquet(io.BytesIO(content))
for row in table[table["status"] != "done"].itertuples():
    print(f"{row.slide}: {row.status}: {row.error}", file=sys.stderr)
table = table[table["status"] == "done"]

# %% Compare the groups.
print(table.groupby("group")["cells_per_mm2"].agg(["count", "median"]).to_csv(), end="")
axes = table.boxplot(column="cells_per_mm2", by="group", ylabel="cells per mm²")
axes.figure.savefig("density.png")
