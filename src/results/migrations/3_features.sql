-- The detector's features of each chunk, in the order of its cells.
CREATE TABLE chunk_features (id INTEGER PRIMARY KEY, cells BLOB NOT NULL);
