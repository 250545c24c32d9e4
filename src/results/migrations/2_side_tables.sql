-- The side columns of each chunk, in the order of its cells.
CREATE TABLE chunk_outlines (id INTEGER PRIMARY KEY, cells BLOB NOT NULL);
CREATE TABLE chunk_densities (id INTEGER PRIMARY KEY, cells BLOB NOT NULL);

-- A CRC-32 for each document, block and chunk.
CREATE TABLE checksums (key TEXT PRIMARY KEY, crc INTEGER NOT NULL);
