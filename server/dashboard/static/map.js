import { byId, setText } from "./dom.js";
import { DIM_COLOUR, clamp, resetCanvas, drawLabel, truncateLabel } from "./canvas.js";

const TRAIL_S = 6;
const TRAIL_POINTS = 90;
const MARGIN_PX = 34;
const MAX_LABELS = 12;

// Top-down map of the cameras, the targets and their trails. Its bounds grow to include them.
export class GroundMap {
  #trails = new Map();
  #min = [Infinity, Infinity];
  #max = [-Infinity, -Infinity];

  update(preview) {
    const previousTrails = this.#trails;
    this.#trails = new Map();
    for (const { id, position, status } of preview.targets) {
      if (!position) continue;
      const trail = [...(previousTrails.get(id) ?? []), { position, time_s: preview.time_s }];
      const isRecent = ({ time_s }) => Math.abs(preview.time_s - time_s) <= TRAIL_S;
      this.#trails.set(id, trail.filter(isRecent).slice(-TRAIL_POINTS));
      if (status === "tracked") this.#extendBounds(position);
    }
    for (const { pose } of preview.cameras) if (pose) this.#extendBounds(pose.position);
  }

  draw(preview, { colours }) {
    const calibrated = preview.cameras.filter(({ pose }) => pose);
    const hasMap = preview.people || calibrated.length >= 2;
    byId("map").hidden = byId("map-scale").hidden = !hasMap;
    byId("no-map").hidden = hasMap;
    if (!hasMap) return;
    const { context, width, height } = resetCanvas(byId("map"));
    const getSpan = (axis) => Math.max(this.#max[axis] - this.#min[axis], 1e-3);
    const scale = Math.min((width - 2 * MARGIN_PX) / getSpan(0), (height - 2 * MARGIN_PX) / getSpan(1));
    if (!(scale > 0)) return;
    const centre = [0, 1].map((axis) => (this.#min[axis] + this.#max[axis]) / 2);
    const toCanvas = ([x, y]) => [width / 2 + scale * (x - centre[0]), height / 2 - scale * (y - centre[1])];

    drawGrid(context, toCanvas([0, 0]), scale);
    if (preview.area) {
      const [[x0, y0], [x1, y1]] = [toCanvas(preview.area), toCanvas(preview.area.slice(2))];
      context.strokeStyle = `${DIM_COLOUR}55`;
      context.strokeRect(x0, y0, x1 - x0, y1 - y0);
    }
    for (const camera of calibrated) {
      drawCamera(context, camera, toCanvas(camera.pose.position), calibrated.length <= 16);
    }
    const located = preview.targets.filter(({ position }) => position);
    for (const { id } of located) {
      drawTrail(context, this.#trails.get(id).map(({ position }) => toCanvas(position)), colours.getColour(id));
    }
    for (const { id, position, status } of located) {
      const [x, y] = toCanvas(position);
      context.fillStyle = context.strokeStyle = colours.getColour(id);
      context.beginPath();
      context.arc(x, y, located.length > MAX_LABELS ? 3 : 4.5, 0, 2 * Math.PI);
      status === "tracked" ? context.fill() : context.stroke();
      if (located.length <= MAX_LABELS) drawLabel(context, truncateLabel(id), x + 7, y - 4, colours.getColour(id));
    }
  }

  #extendBounds(position) {
    this.#min = this.#min.map((value, axis) => Math.min(value, position[axis]));
    this.#max = this.#max.map((value, axis) => Math.max(value, position[axis]));
  }
}

function drawGrid(context, origin, scale) {
  const decade = 10 ** Math.floor(Math.log10(28 / scale));
  const metres = [1, 2, 5, 10].map((factor) => factor * decade).find((spacing) => spacing * scale >= 28) ?? decade;
  const step = metres * scale;
  const { clientWidth, clientHeight } = context.canvas;
  context.fillStyle = "#20252e";
  for (let x = origin[0] % step; x < clientWidth; x += step) context.fillRect(Math.round(x), 0, 1, clientHeight);
  for (let y = origin[1] % step; y < clientHeight; y += step) context.fillRect(0, Math.round(y), clientWidth, 1);
  setText(byId("map-scale"), `grid ${Number(metres.toPrecision(1))} m`);
}

function drawCamera(context, { id, pose, health }, [x, y], showLabel) {
  const RADIUS_PX = 56;
  const colour = health?.left_out ? "#ff7a70" : DIM_COLOUR;
  const gradient = context.createRadialGradient(x, y, 0, x, y, RADIUS_PX);
  gradient.addColorStop(0, `${colour}88`);
  gradient.addColorStop(1, `${colour}00`);
  context.fillStyle = gradient;
  context.beginPath();
  context.moveTo(x, y);
  for (const [dx, dy] of pose.edges) context.lineTo(x + 1.5 * RADIUS_PX * dx, y - 1.5 * RADIUS_PX * dy);
  context.fill();
  context.fillStyle = colour;
  context.beginPath();
  context.arc(x, y, 3.5, 0, 2 * Math.PI);
  context.fill();
  if (!showLabel && !health?.left_out) return;
  const name = truncateLabel(id);
  const width = context.measureText(name).width;
  const facesUp = pose.edges.reduce((sum, [, dy]) => sum + dy, 0) > 0;
  context.fillText(name, clamp(x - width / 2, 4, context.canvas.clientWidth - width - 4), y + (facesUp ? 14 : -13));
}

// Draws a polyline in segments whose opacity decreases with age.
function drawTrail(context, points, colour) {
  const SEGMENT_COUNT = 5;
  const getEndIndex = (segment) => Math.round((segment * (points.length - 1)) / SEGMENT_COUNT);
  context.strokeStyle = colour;
  context.lineWidth = 2;
  context.lineJoin = "round";
  for (let segment = 1; segment <= SEGMENT_COUNT; ++segment) {
    context.globalAlpha = segment / SEGMENT_COUNT;
    context.beginPath();
    for (const point of points.slice(getEndIndex(segment - 1), getEndIndex(segment) + 1)) context.lineTo(...point);
    context.stroke();
  }
}
