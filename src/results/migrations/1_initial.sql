-- JSON documents: `header`, `survey` (the masks) and, once the result is complete, `summary`.
CREATE TABLE documents (name TEXT PRIMARY KEY, json TEXT NOT NULL);

-- The finished blocks, each with its quality as JSON, until their boundaries are merged.
CREATE TABLE parts (id INTEGER PRIMARY KEY, marks TEXT NOT NULL);

-- Chunks of neighbouring cells. Their bounds are the spatial index.
-- A negative id holds a block's pending candidates, until the boundaries are merged.
CREATE TABLE chunk_bounds (
    id INTEGER PRIMARY KEY,
    x0 REAL NOT NULL, y0 REAL NOT NULL, x1 REAL NOT NULL, y1 REAL NOT NULL,
    count INTEGER NOT NULL
);
CREATE TABLE chunks (id INTEGER PRIMARY KEY, cells BLOB NOT NULL);
