// The side panels: the target list and the camera health table.
import { byId, formatCount, setState, setText, syncChildren } from "./dom.js";

const formatFixed = (number, digits) => (Math.round(number * 10 ** digits) / 10 ** digits + 0).toFixed(digits);

function getTargetState({ status, views }) {
  if (!status) return { text: "Starting" };
  if (status === "lost") return { text: "Lost", tone: "bad" };
  if (status === "coasting") return { text: "Hidden", tone: "warn" };
  return { text: `Seen by ${views.filter((view) => view?.visible).length} of ${views.length}`, tone: "good" };
}

// A target without a status has been drawn, but is not tracked yet.
export function showTargets(targets, renderState, { onSelect, onRemove }) {
  byId("target-panel").hidden = renderState.people;
  setText(byId("target-count"), targets.length > 0 ? formatCount(targets.length, "target") : "none yet");
  byId("new-target").querySelector("input").checked = renderState.selectedTarget === undefined;
  syncChildren(byId("targets"), renderState.people ? [] : targets, "target-row", (row, target) => {
    const { id, position } = target;
    const [radio, name, button] = ["input", "b", "button"].map((tag) => row.querySelector(tag));
    row.style.setProperty("--colour", renderState.colours.getColour(id));
    setText(name, (name.title = id));
    setText(row.querySelector("small"), position ? `${position.map((value) => formatFixed(value, 2)).join(", ")} m` : "");
    setState(row.querySelector(".state"), getTargetState(target));
    radio.checked = renderState.selectedTarget === id;
    radio.oninput = () => onSelect(id);
    button.ariaLabel = `Remove ${id}`;
    button.onclick = () => onRemove(id);
  });
}

export function showHealth(cameras, tiles) {
  syncChildren(byId("health"), cameras, "health-row", (row, { id, health }) => {
    const [name, status, error, skew] = row.children;
    setText(name, (name.title = id));
    setState(status.firstElementChild, tiles.get(id).health);
    setText(error, health?.error_px === undefined ? "–" : `${formatFixed(health.error_px, 1)} px`);
    setText(skew, health?.skew_s === undefined ? "–" : `${formatFixed(1000 * health.skew_s, 0)} ms`);
  });
}
