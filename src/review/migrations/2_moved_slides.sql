-- The version of the files at `slide` when it was last opened. With `slide_version`, which a region
-- now has from its creation, it identifies a slide that has moved.
ALTER TABLE regions ADD COLUMN seen_version TEXT;
ALTER TABLE corrections ADD COLUMN seen_version TEXT;

CREATE INDEX regions_by_version ON regions (slide_version, slide);
CREATE INDEX regions_by_seen_version ON regions (seen_version, slide);
CREATE INDEX corrections_by_version ON corrections (slide_version, slide);
CREATE INDEX corrections_by_seen_version ON corrections (seen_version, slide);
