// The subset of the API schemas that the viewer reads; /openapi.json has them in full.

export type Point = [number, number];
export type Bounds = [x0: number, y0: number, x1: number, y1: number];
export type Geometry =
  { type: "Polygon"; coordinates: Point[][] } | { type: "MultiPolygon"; coordinates: Point[][][] };

export type ModelClass = { name: string; color: number[] };
export type Model = {
  name: string;
  task: string | null;
  description: string;
  has_compartment_classes: boolean;
};
export type Classifier = {
  name: string;
  error: string | null;
  classes: ModelClass[];
  validation: {
    accuracy: number;
    class_accuracies: number[];
    example_counts: number[];
    slide_count: number;
  };
  omitted_classes: Record<string, number>;
};
export type ListedSlide = { path: string; name: string; scene?: number };
export type Slide = ListedSlide & {
  width: number;
  height: number;
  mpp: number | null;
  version: string;
  is_fluorescence: boolean;
};

export type Hotspot = { bounds: Bounds; count: number; percent: number };
export type Positivity = {
  percent: number | null;
  interval: [number, number] | null;
  h_score: number | null;
  by_intensity: Record<string, number>;
  hotspots?: Hotspot[];
};
export type Histogram = { min: number; max: number; counts: number[] };

export type Statistics = {
  tissue: { area_mm2: number };
  artefacts: { area_mm2: number; by_class: Record<string, number>; not_assessed: string[] } | null;
  cells: { count: number; per_mm2: number | null; by_class: Record<string, number> } | null;
  clean: { count: number | null; area_mm2: number; per_mm2: number | null } | null;
  unread: { area_mm2: number };
  positivity?: Positivity | null;
};
export type RegionStatistics = Statistics & { name: string | null; analysed_fraction: number };

export type Fragment = Statistics & { id: number; bounds: Bounds };
export type Quality = {
  verdict: string;
  usable_fraction: number;
  reasons: { message: string }[];
  not_assessed: string[];
};

export type ModelUsed = { name: string; classes: ModelClass[]; thresholds: number[] };
export type Options = { tasks: string[]; [name: string]: unknown };

export type Summary = Statistics & {
  slide: { mpp: number; mpp_x: number };
  regions: RegionStatistics[];
  models: { detector?: ModelUsed; segmenter?: ModelUsed; classifier?: ModelUsed };
  compartments?: (Statistics & { name: string })[] | null;
  quality?: Quality | null;
  fragments?: Fragment[] | null;
  hotspots?: Hotspot[] | null;
  measurements?: Record<string, { quantiles: Record<string, number>; histogram: Histogram }> | null;
  staining?: { dab_thresholds: number[] } | null;
  options: Options;
  warnings: string[];
};

export type Job = {
  id: string;
  status: "queued" | "running" | "done" | "failed" | "cancelled";
  progress: number;
  summary: Summary | null;
  error: string | null;
  created_at: string;
  layers: string[];
  options: Options;
  has_region: boolean;
  slide_changed: boolean;
};
export type Result = Job & { summary: Summary };

export type Layer = { name: string; classes: ModelClass[]; exports: string[] };

export type CellLayer = Layer & {
  columns: { name: string; label: string }[];
  has_outlines: boolean;
  ramp: number[][];
  density_max: number;
  grade_colors: number[][];
};

export type CellFeature = {
  geometry: Geometry;
  properties: { classification: ModelClass; measurements: Record<string, number> };
};

export type Region = {
  type: "Feature";
  id: string;
  geometry: Geometry;
  properties: { name: string; reviewed?: boolean };
};

export type ThresholdSuggestion = {
  reviewed_count: number;
  model_count: number;
  min_score: number | null;
};
export type Review = {
  cells: { bounds: Bounds; model_class: string | null; class: string | null }[];
  by_class: Record<string, number>;
  region_count_changes: Record<string, number>;
  threshold: ThresholdSuggestion | null;
  outdated_correction_count: number;
};
