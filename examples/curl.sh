#!/usr/bin/env bash
# Analyses a slide and saves its three overlays into the current directory.
# Usage: curl.sh SERVER SLIDE      for example: curl.sh http://127.0.0.1:8080 sample.svs
set -euo pipefail
server=$1

# jq builds the request body, so that the file name is escaped.
job=$(jq -n --arg slide "$2" '{$slide}' | curl -sS "$server/v1/jobs?wait=3600" -d @-)
if [[ $(jq -r .status <<< "$job") != done ]]; then
    jq -r '.detail // .error // .status' <<< "$job" >&2
    exit 1
fi
jq .summary.cells <<< "$job"

for layer in cells artefacts tissue; do
    curl -fsS --compressed -O "$server/v1/jobs/$(jq -r .id <<< "$job")/$layer.geojson"
done
