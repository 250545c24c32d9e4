// The drag handles of a region, and the shape that results from moving each.

import {
  boundsContain,
  computeBounds,
  computeCentre,
  computeDistance,
  createRectangleRing,
} from "../util/polygon.js";

/** @import { Point } from "../api/types" */
/** @import { View } from "../viewport/viewport.js" */

/**
 * @typedef {object} Handle
 * @property {"vertex" | "midpoint" | "centre"} kind
 * @property {Point} position
 * @property {(target: Point) => Point[][][]} moveTo
 */

/** With more vertices than this in view, they are too dense to pick; the user zooms in first. */
const MAX_VERTEX_HANDLES = 300;
const MIN_MIDPOINT_EDGE_PX = 40;

/**
 * @param {Point[][][]} polygons
 * @param {View} view
 * @returns {Handle[]}
 */
export function createHandles(polygons, view) {
  const handles = polygons.flat().flatMap((ring) => createRingHandles(polygons, ring, view));
  const centre = computeCentre(computeBounds(polygons));
  /** @type {Handle["moveTo"]} */
  const translate = ([targetX, targetY]) =>
    polygons.map((rings) =>
      rings.map((ring) => ring.map(([x, y]) => [x + targetX - centre[0], y + targetY - centre[1]])),
    );
  const vertexCount = handles.filter(({ kind }) => kind === "vertex").length;
  return [
    ...(vertexCount <= MAX_VERTEX_HANDLES ? handles : []),
    { kind: "centre", position: centre, moveTo: translate },
  ];
}

/**
 * @param {Point[][][]} polygons
 * @param {Point[]} ring
 * @param {View} view
 */
function createRingHandles(polygons, ring, { bounds, zoom }) {
  const vertices = ring.slice(0, -1);
  const isRectangle =
    vertices.length === 4 &&
    vertices.every(([x, y], index) => x === ring[index + 1][0] || y === ring[index + 1][1]);
  const replaceRing = (/** @type {Point[]} */ newVertices) =>
    polygons.map((rings) =>
      rings.map((other) => (other === ring ? [...newVertices, newVertices[0]] : other)),
    );
  /** @type {Handle[]} */
  const handles = [];
  vertices.forEach((vertex, index) => {
    const nextVertex = ring[index + 1];
    /** @type {Handle["moveTo"]} */
    const moveVertex = (target) =>
      replaceRing(
        isRectangle
          ? createRectangleRing(computeBounds([[[target, vertices[(index + 2) % 4]]]])).slice(0, -1)
          : vertices.with(index, target),
      );
    handles.push({ kind: "vertex", position: vertex, moveTo: moveVertex });
    if (isRectangle || computeDistance(vertex, nextVertex) * zoom < MIN_MIDPOINT_EDGE_PX) return;
    handles.push({
      kind: "midpoint",
      position: [(vertex[0] + nextVertex[0]) / 2, (vertex[1] + nextVertex[1]) / 2],
      moveTo: (target) => replaceRing(vertices.toSpliced(index + 1, 0, target)),
    });
  });
  return handles.filter(({ position }) => boundsContain(bounds, position));
}
