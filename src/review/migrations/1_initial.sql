-- `slide` is the canonical location, and `slide_version` the version of its files at the time of writing.
CREATE TABLE regions (
    sequence INTEGER PRIMARY KEY,
    slide TEXT NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    class TEXT,
    -- The coordinates of a valid GeoJSON MultiPolygon.
    polygons TEXT NOT NULL,
    -- If the region is marked as fully reviewed: the model's cells at that time, before corrections.
    snapshot TEXT,
    slide_version TEXT,
    UNIQUE (slide, id)
) STRICT;

CREATE TABLE corrections (
    sequence INTEGER PRIMARY KEY,
    slide TEXT NOT NULL,
    id TEXT NOT NULL,
    x REAL NOT NULL,
    y REAL NOT NULL,
    -- NULL means that there is no cell at this position.
    class TEXT,
    slide_version TEXT NOT NULL,
    UNIQUE (slide, id)
) STRICT;
