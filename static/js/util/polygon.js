// Planar geometry in slide pixels. Rings are closed, as in GeoJSON.

/** @import { Bounds, Geometry, Point } from "../api/types" */

/**
 * @param {Geometry} geometry
 * @returns {Point[][][]}
 */
export function getPolygons(geometry) {
  return geometry.type === "Polygon" ? [geometry.coordinates] : geometry.coordinates;
}

/**
 * @param {Point[][][]} polygons
 * @returns {Geometry}
 */
export function createGeometry(polygons) {
  return polygons.length === 1
    ? { type: "Polygon", coordinates: polygons[0] }
    : { type: "MultiPolygon", coordinates: polygons };
}

/**
 * @param {Bounds} bounds
 * @returns {Point[]}
 */
export function createRectangleRing([x0, y0, x1, y1]) {
  return [
    [x0, y0],
    [x1, y0],
    [x1, y1],
    [x0, y1],
    [x0, y0],
  ];
}

/**
 * @param {Point[][][]} polygons
 * @returns {Bounds}
 */
export function computeBounds(polygons) {
  let [x0, y0, x1, y1] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const [x, y] of polygons.flat(2)) {
    [x0, y0, x1, y1] = [Math.min(x0, x), Math.min(y0, y), Math.max(x1, x), Math.max(y1, y)];
  }
  return [x0, y0, x1, y1];
}

/**
 * @param {Bounds} bounds
 * @returns {Point}
 */
export function computeCentre([x0, y0, x1, y1]) {
  return [(x0 + x1) / 2, (y0 + y1) / 2];
}

/**
 * @param {Bounds} bounds
 * @param {Point} point
 */
export function boundsContain([x0, y0, x1, y1], [x, y]) {
  return x0 <= x && x <= x1 && y0 <= y && y <= y1;
}

/** The shoelace area; exact unless a ring intersects itself. @param {Point[][][]} polygons */
export function computeArea(polygons) {
  let area = 0;
  for (const rings of polygons) {
    rings.forEach((ring, ringIndex) => {
      const doubledArea = ring
        .slice(1)
        .reduce((sum, [x, y], index) => sum + ring[index][0] * y - x * ring[index][1], 0);
      area += (ringIndex === 0 ? 0.5 : -0.5) * Math.abs(doubledArea);
    });
  }
  return area;
}

/**
 * @param {Point} first
 * @param {Point} second
 */
export function computeDistance(first, second) {
  return Math.hypot(first[0] - second[0], first[1] - second[1]);
}

/**
 * @param {Point} point
 * @param {Point} start
 * @param {Point} end
 */
function computeSegmentDistance(point, start, end) {
  const [dx, dy] = [end[0] - start[0], end[1] - start[1]];
  const projection = (point[0] - start[0]) * dx + (point[1] - start[1]) * dy;
  const fraction = Math.min(1, Math.max(0, projection / (dx * dx + dy * dy) || 0));
  return computeDistance(point, [start[0] + fraction * dx, start[1] + fraction * dy]);
}

/**
 * @param {Point[][][]} polygons
 * @param {Point} point
 * @param {number} tolerance
 */
export function isNearOutline(polygons, point, tolerance) {
  return polygons
    .flat()
    .some((ring) =>
      ring
        .slice(1)
        .some((end, index) => computeSegmentDistance(point, ring[index], end) <= tolerance),
    );
}

/**
 * Douglas-Peucker simplification.
 * @param {Point[]} points
 * @param {number} tolerance
 * @returns {Point[]}
 */
export function simplifyLine(points, tolerance) {
  if (points.length < 3) return points;
  const [start, end] = [points[0], points[points.length - 1]];
  const distances = points.map((point) => computeSegmentDistance(point, start, end));
  const maxDistance = Math.max(...distances);
  if (maxDistance <= tolerance) return [start, end];
  const splitIndex = distances.indexOf(maxDistance);
  return [
    ...simplifyLine(points.slice(0, splitIndex + 1), tolerance).slice(0, -1),
    ...simplifyLine(points.slice(splitIndex), tolerance),
  ];
}

/**
 * @param {Point[][][]} polygons
 * @param {Path2D} [path] The path to append to.
 */
export function tracePolygons(polygons, path = new Path2D()) {
  for (const ring of polygons.flat()) {
    path.moveTo(...ring[0]);
    for (const [x, y] of ring) path.lineTo(x, y);
  }
  return path;
}
