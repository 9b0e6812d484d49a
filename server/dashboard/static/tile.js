import { cloneTemplate, setState } from "./dom.js";
import { DIM_COLOUR, clamp, resetCanvas, drawLabel, truncateLabel } from "./canvas.js";

const MIN_DRAG_PX = 4;
const STALE_AFTER_S = 1; // A slower camera may miss steps for this long without being reported.

// Displays one camera's image and boxes, and handles dragging a new box.
export class Tile {
  element = cloneTemplate("tile");
  #canvas = this.element.querySelector("canvas");
  #events;
  #renderState;
  #camera;
  #frame; // The latest frame: its preview's serial and time, its bitmap or detections, and its boxes.
  #fullImage; // The latest full image, drawn dimmed behind a region.
  #isStale = true;
  #drag;

  constructor(id, events) {
    this.id = this.element.dataset.id = id;
    this.#events = events;
    const name = this.element.querySelector("b");
    name.textContent = name.title = id;
    this.element.querySelector("button").onclick = () => events.onEnlarge(this);
    this.#canvas.onpointerdown = (event) => this.#beginDrag(event);
    this.#canvas.onpointermove = (event) => this.#moveDrag(event);
    this.#canvas.onpointerup = (event) => this.#endDrag(event);
    this.#canvas.onpointercancel = () => this.cancelDrag();
  }

  get serial() { return this.#frame?.serial ?? 0; }
  get isDragging() { return Boolean(this.#drag); }
  get lacksFullImage() { return this.#isStale || this.#frame.bitmap !== this.#fullImage; }

  get health() {
    const { health, pose } = this.#camera;
    if (health?.left_out) return { text: "Left out of vote", tone: "bad" };
    if (this.#isStale) return { text: "No frames", tone: this.#renderState?.hasFrames ? "warn" : "" };
    if (Math.abs(health?.lag_s) >= 0.05) {
      const ms = Math.round(1000 * Math.abs(health.lag_s));
      return { text: `${ms} ms ${health.lag_s > 0 ? "late" : "early"}`, tone: "warn" };
    }
    return pose ? { text: "OK", tone: "good" } : { text: "Uncalibrated" };
  }

  // `bitmap` is the camera's decoded image, if the preview has one.
  update(preview, index, bitmap) {
    const camera = (this.#camera = preview.cameras[index]);
    if (bitmap || camera.detections) {
      const extent = camera.picture?.extent;
      const previousImages = new Set([this.#frame?.bitmap, this.#fullImage]);
      if (!bitmap || (extent[2] >= camera.width && extent[3] >= camera.height)) this.#fullImage = bitmap;
      for (const image of previousImages) if (image !== this.#fullImage) image?.close();
      const boxes = preview.targets
        .filter(({ status, views }) => status !== "lost" && views[index])
        .map(({ id, views }) => ({ id, ...views[index] }));
      const { serial, time_s } = preview;
      this.#frame = { serial, time_s, bitmap, extent, boxes, detections: camera.detections };
    }
    this.#isStale = !this.#frame || Math.abs(preview.time_s - this.#frame.time_s) > STALE_AFTER_S;
  }

  draw(renderState = this.#renderState) {
    this.#renderState = renderState;
    const { health } = this;
    const contentLabel = this.#frame?.detections ? "Detections only" : this.lacksFullImage ? "Region only" : "";
    const isUnhealthy = health.tone === "bad" || this.#isStale;
    setState(this.element.querySelector(".state"), isUnhealthy ? health : { text: contentLabel });
    const button = this.element.querySelector("button");
    button.title = renderState.enlarged ? "Show all cameras" : "Enlarge";
    button.hidden = !renderState.hasMultipleTiles;
    this.element.classList.toggle("enlarged", Boolean(renderState.enlarged));
    this.#canvas.classList.toggle("drawable", this.#isDrawable);

    const { context } = resetCanvas(this.#canvas);
    if (!this.#frame) return;
    const { bitmap, extent, detections, boxes } = this.#frame;
    const imageRect = this.#toCanvasRect([0, 0, this.#camera.width, this.#camera.height]);
    context.fillStyle = "#1e222b";
    context.fillRect(...imageRect);
    context.globalAlpha = 0.3;
    if (this.#fullImage && this.lacksFullImage) context.drawImage(this.#fullImage, ...imageRect);
    if (this.#isStale) return;
    context.globalAlpha = 1;
    if (bitmap) context.drawImage(bitmap, ...this.#toCanvasRect(extent));
    context.fillStyle = `${DIM_COLOUR}44`;
    for (const box of detections ?? []) context.fillRect(...this.#toCanvasRect(box));

    // Labels are omitted where they would cover a crowd.
    const showLabels = boxes.length * 9000 < imageRect[2] * imageRect[3] || boxes.length <= 3;
    for (const { id, box, visible } of boxes) {
      const name = showLabels && (visible || !renderState.people) ? truncateLabel(id) + (visible ? "" : " · hidden") : "";
      this.#drawBox(context, box, renderState.colours.getColour(id), !visible, name);
    }
    for (const { target, camera, box } of renderState.pendingBoxes) {
      if (camera === this.id) this.#drawBox(context, box, "#fff", false, truncateLabel(target));
    }
    if (this.#drag) this.#drawBox(context, this.#drag.box, "#fff", false, "");
  }

  cancelDrag() {
    this.#drag = null;
    this.#events.onDrag();
  }

  get #isDrawable() { return !this.#renderState.people && !this.#isStale && Boolean(this.#frame.bitmap); }

  // Scale and offset that centre the image and fit it to the canvas.
  get #transform() {
    const { clientWidth, clientHeight } = this.#canvas;
    const { width, height } = this.#camera;
    const scale = Math.min(clientWidth / width, clientHeight / height);
    return { scale, left: (clientWidth - scale * width) / 2, top: (clientHeight - scale * height) / 2 };
  }

  #toCanvasRect([x, y, width, height]) {
    const { scale, left, top } = this.#transform;
    return [left + scale * x, top + scale * y, scale * width, scale * height];
  }

  #toImagePoint(event) {
    const { scale, left, top } = this.#transform;
    const bounds = this.#canvas.getBoundingClientRect();
    return [clamp((event.clientX - bounds.x - left) / scale, 0, this.#camera.width),
            clamp((event.clientY - bounds.y - top) / scale, 0, this.#camera.height)];
  }

  #drawBox(context, box, colour, dashed, name) {
    const rectangle = this.#toCanvasRect(box);
    const width = dashed ? 1 : rectangle[2] < 16 ? 1.25 : 2;
    context.setLineDash(dashed ? [4, 3] : []);
    // A dark outline keeps the box visible on a bright image.
    for (const [style, extra] of [["#0007", 1.5], [colour, 0]]) {
      context.strokeStyle = style;
      context.lineWidth = width + extra;
      context.strokeRect(...rectangle);
    }
    if (name) drawLabel(context, name, rectangle[0] - 1, rectangle[1] - 3, colour);
  }

  #beginDrag(event) {
    if (event.button !== 0 || this.#drag || !this.#isDrawable) return;
    this.#canvas.setPointerCapture(event.pointerId);
    const from = this.#toImagePoint(event);
    this.#drag = { from, box: [...from, 0, 0] };
    this.#events.onDrag();
  }

  #moveDrag(event) {
    if (!this.#drag) return;
    const [[x0, y0], [x1, y1]] = [this.#drag.from, this.#toImagePoint(event)];
    this.#drag.box = [Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)];
    this.draw();
  }

  #endDrag(event) {
    if (!this.#drag) return;
    this.#moveDrag(event);
    const { box } = this.#drag;
    const containsBox = ([x, y, width, height]) =>
      box[0] >= x && box[1] >= y && box[0] + box[2] <= x + width + 0.01 && box[1] + box[3] <= y + height + 0.01;
    if (Math.min(box[2], box[3]) * this.#transform.scale < MIN_DRAG_PX) {
      this.#events.onSelect(this.#frame.boxes.findLast((candidate) => containsBox(candidate.box))?.id);
    } else if (containsBox(this.#frame.extent)) {
      this.#events.onBox(this, box);
    } else {
      this.#events.onBoxOutsideRegion();
    }
    this.cancelDrag();
  }
}

// Sizes the grid so that all tiles fit at the largest size, and returns the tile width. If that is below MIN_WIDTH, or
// the page scrolls, the tiles fill the grid's width instead.
export function layOutTiles(grid, cameras) {
  const [GAP, CAPTION, MIN_WIDTH] = [8, 28, 130];
  const aspects = cameras.map(({ width, height }) => (width > 0 ? width / height : 16 / 9));
  const aspect = aspects.reduce((sum, ratio) => sum + ratio) / aspects.length;
  const getWidthForColumns = (columns) => Math.floor((grid.clientWidth + GAP) / columns - GAP);
  const getWidthForRows = (rows) => Math.floor(aspect * ((grid.clientHeight + GAP) / rows - GAP - CAPTION - 1));
  let best = { columns: 1, width: 0 };
  for (let columns = 1; columns <= cameras.length; ++columns) {
    const width = Math.min(getWidthForColumns(columns), getWidthForRows(Math.ceil(cameras.length / columns)));
    if (width >= best.width) best = { columns, width };
  }
  if (best.width < MIN_WIDTH || getComputedStyle(grid).getPropertyValue("--scrolls")) {
    const maxColumns = Math.floor(grid.clientWidth / (cameras.length > 4 ? 170 : 300));
    const columns = clamp(maxColumns, 1, Math.ceil(Math.sqrt(cameras.length)));
    best = { columns, width: getWidthForColumns(columns) };
  }
  grid.style.setProperty("--columns", best.columns);
  grid.style.setProperty("--width", `${best.width}px`);
  grid.style.setProperty("--aspect", aspect);
  return best.width;
}
