-- Whether the result's masks are stored, so that its overlays can be drawn.
ALTER TABLE jobs ADD COLUMN has_masks INTEGER NOT NULL DEFAULT 0;
UPDATE jobs SET has_masks = progress >= 0.05;
