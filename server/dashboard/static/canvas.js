// Canvas helpers shared by the tiles and the map.

// The same colours as `track --render`.
const PALETTE = ["#ffd23f", "#3bceff", "#ff6b9d", "#7cf06b", "#c792ff",
                 "#ff9248", "#4ff0d0", "#ff6b5e", "#9db4ff", "#e4f58a"];
export const DIM_COLOUR = "#9aa4b5";
export const FONT = "600 11px system-ui, sans-serif";

export class ColourMap {
  #colours = new Map();
  #nextIndex = 0;

  getColour(id) {
    if (!this.#colours.has(id)) this.#colours.set(id, PALETTE[this.#nextIndex++ % PALETTE.length]);
    return this.#colours.get(id);
  }

  retainTargets(targets) {
    this.#colours = new Map(targets.map(({ id }) => [id, this.getColour(id)]));
  }
}

// Clears `canvas` and sizes it for the device pixel ratio. The returned context draws in CSS pixels.
export function resetCanvas(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = FONT;
  context.textBaseline = "middle";
  return { context, width, height };
}

export const clamp = (value, min, max) => Math.max(min, Math.min(value, max));

export function truncateLabel(text) {
  const characters = [...text];
  return characters.length > 24 ? `${characters.slice(0, 23).join("")}…` : text;
}

// Draws a label with its bottom-left corner at (x, y), clamped to the canvas.
export function drawLabel(context, text, x, y, colour) {
  const width = context.measureText(text).width + 8;
  const left = clamp(x, 0, context.canvas.clientWidth - width);
  const top = clamp(y - 15, 0, context.canvas.clientHeight - 15);
  context.fillStyle = colour;
  context.beginPath();
  context.roundRect(left, top, width, 15, 3);
  context.fill();
  context.fillStyle = "#101217";
  context.fillText(text, left + 4, top + 8);
}
