// Entry point. The components communicate through state.js.

import { initAnalysisForm } from "./analysis/analysis-form.js";
import { initCohortDialog } from "./cohort/cohort-dialog.js";
import { initCellControls } from "./layers/cell-controls.js";
import { initCellInspector } from "./layers/cell-inspector.js";
import { initCellOverlay } from "./layers/cell-overlay.js";
import { initLayerControls } from "./layers/layer-controls.js";
import { initLayerStore } from "./layers/layer-store.js";
import { initTileOverlays } from "./layers/tile-overlays.js";
import { initRegionDrawing } from "./regions/region-drawing.js";
import { initRegionEditing } from "./regions/region-editing.js";
import { initRegionFiles } from "./regions/region-files.js";
import { initRegionList } from "./regions/region-list.js";
import { initRegionOverlay } from "./regions/region-overlay.js";
import { initRegionStore } from "./regions/region-store.js";
import { initAnalysedArea } from "./results/analysed-area.js";
import { initCompartmentPanel } from "./results/compartment-panel.js";
import { initDownloads } from "./results/downloads.js";
import { initJobPanel } from "./results/job-panel.js";
import { initJobStore } from "./results/job-store.js";
import { initPositivityPanel } from "./results/positivity-panel.js";
import { initQualityPanel } from "./results/quality-panel.js";
import { initSummaryPanel } from "./results/summary-panel.js";
import { initReviewOverlay } from "./review/review-overlay.js";
import { initReviewPanel } from "./review/review-panel.js";
import { initReviewStore } from "./review/review-store.js";
import { initReviewTools } from "./review/review-tools.js";
import { initThresholdSuggestion } from "./review/threshold-suggestion.js";
import { initNavigation } from "./shell/navigation.js";
import { initShortcuts } from "./shell/shortcuts.js";
import { initSlideDrawer } from "./shell/slide-drawer.js";
import { initTabs } from "./shell/tabs.js";
import { initUndo } from "./shell/undo.js";
import { initSlideList } from "./slides/slide-list.js";
import { initTeachPanel } from "./teach/teach-panel.js";
import { initTeachStore } from "./teach/teach-store.js";
import { hideAllErrors } from "./util/alert.js";
import { createIcon, findElements, getElement } from "./util/dom.js";
import { initMinimap } from "./viewport/minimap.js";
import { initToolbar } from "./viewport/toolbar.js";
import { initZoomControls } from "./viewport/zoom-controls.js";

for (const element of findElements("[data-icon]"))
  element.prepend(createIcon(element.dataset.icon ?? ""));
getElement("alert-close").onclick = hideAllErrors;

initJobStore();
initLayerStore();
initRegionStore();
initReviewStore();
initTeachStore();

// Overlays, from the bottom of the stack to the top.
initTileOverlays();
initAnalysedArea();
initCellOverlay();
initCellInspector();
initReviewOverlay();
initRegionOverlay();

initToolbar();
initZoomControls();
initMinimap();
initRegionDrawing();
initRegionEditing();
initReviewTools();

initTabs();
initJobPanel();
initSummaryPanel();
initPositivityPanel();
initQualityPanel();
initCompartmentPanel();
initLayerControls();
initCellControls();
initRegionList();
initRegionFiles();
initReviewPanel();
initTeachPanel();
initThresholdSuggestion();
initDownloads();
initAnalysisForm();

initSlideList();
initCohortDialog();
initSlideDrawer();
initUndo();
initShortcuts();
initNavigation();
