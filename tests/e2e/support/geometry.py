"""Bounding-box arithmetic. A box is a row that starts with x0, y0, x1, y1."""

import numpy as np


def make_rectangle(x0, y0, x1, y1, **properties):
    """Returns a GeoJSON feature."""
    ring = [[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def compute_centres(boxes):
    return (boxes[:, :2] + boxes[:, 2:4]) / 2


def compute_iou(box, boxes):
    """Returns the intersection over union of `box` with each of `boxes`."""
    sizes = np.minimum(box[2:4], boxes[:, 2:4]) - np.maximum(box[:2], boxes[:, :2])
    intersections = sizes.clip(0).prod(1)
    areas = (boxes[:, 2:4] - boxes[:, :2]).prod(1)
    return intersections / (areas + (box[2:4] - box[:2]).prod() - intersections)


def compute_match_fraction(boxes, reference_boxes):
    """Returns the fraction of `boxes` whose IoU with one of `reference_boxes` exceeds 0.5."""
    return np.mean([compute_iou(box, reference_boxes).max() > 0.5 for box in boxes])
