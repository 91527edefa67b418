// Draws the whole page again whenever the view changes.

import { setUpTheme } from "../../look/theme.js";
import { drawControls, setUpControls } from "./controls.js";
import { drawDetails } from "./details.js";
import { byId } from "./dom.js";
import { drawOpenFinding } from "./findings.js";
import { drawFlame, setUpFlame } from "./flame.js";
import { drawWithFocus } from "./focus.js";
import { drawHistogram, setUpHistogram } from "./histogram.js";
import { markersIn, missingMarkers } from "./markers.js";
import { forgetColours } from "./canvas.js";
import { setUpPointer } from "./pointer.js";
import { drawHeader, drawServices, drawTotals } from "./summary.js";
import { drawTables } from "./tables.js";
import { drawTimeline, setUpTimeline } from "./timeline.js";
import { current, watch } from "./view.js";

/** @import { View } from "./types.d.ts" */

/** @param {View} view */
function drawParts(view) {
  const shown = markersIn(view);
  drawControls(view, shown);
  drawOpenFinding(view);
  drawTotals(view);
  drawTimeline(view, shown);
  byId("missing").textContent = missingMarkers(view);
  drawHistogram(view);
  drawServices(view);
  drawDetails(view, shown);
  drawTables(view, shown);
  drawFlame(view);
}

/** @param {View} view */
const drawPage = (view) => drawWithFocus(view, () => drawParts(view));

setUpTheme(() => {
  forgetColours();
  drawPage(current);
});
setUpControls();
setUpTimeline();
setUpPointer();
setUpHistogram();
setUpFlame();
drawHeader();
watch(drawPage);
// A phone's keyboard changes the height, and must not undo what is being typed.
let lastWidth = innerWidth;
addEventListener("resize", () => {
  if (lastWidth !== innerWidth) drawPage(current);
  lastWidth = innerWidth;
});
