import { fetchView, submitEdit } from "./api.js";
import { ColourMap } from "./canvas.js";
import { byId, formatCount, setText, showToast, sleep } from "./dom.js";
import { GroundMap } from "./map.js";
import { showHealth, showTargets } from "./panels.js";
import { Tile, layOutTiles } from "./tile.js";

const VIEWER_ID = crypto.getRandomValues(new Uint32Array(2)).join("-");
const IDLE_TIMEOUT_MS = 3000;

// Displays one session until close() is called, and submits the user's edits.
export class SessionView {
  info = {}; // Its entry in the list of sessions.
  #isOpen = true;
  #tiles = new Map();
  #map = new GroundMap();
  #colours = new ColourMap();
  #status;
  #preview; // The displayed preview.
  #latestPreview; // Newer than #preview while the display is frozen.
  #pendingBoxes = []; // Drawn boxes that the displayed preview does not include yet.
  #drawnTargets = new Set(); // Ids of the targets added here, to report any that disappear.
  #selectedTarget; // The target that a drag corrects.
  #enlargedCamera;
  #isPaused = false;
  #inFlightSerials = []; // The preview serial of each edit in flight.
  #editQueue = Promise.resolve();
  #tileWidth = 640;
  #lastNoticeSerial;
  #rateMeter = { sampledAt: performance.now() };

  // `onError` is called with the error after a failed request, and without arguments after a successful one.
  constructor(id, onError) {
    this.id = id;
    byId("tiles").replaceChildren();
    byId("full-images").checked = false;
    byId("pause").onclick = () => this.#togglePause();
    byId("new-target").oninput = byId("name").onfocus = () => this.#select(undefined);
    window.onresize = () => this.#draw();
    window.onkeydown = (event) => this.#onKey(event);
    this.#poll(onError);
  }

  get hasPreview() { return Boolean(this.#preview); }

  close() { this.#isOpen = false; }

  get #draggedTile() { return [...this.#tiles.values()].find((tile) => tile.isDragging); }
  get #isDrawing() { return Boolean(this.#draggedTile) || this.#inFlightSerials.length > 0; }
  get #isFrozen() { return this.#isDrawing || (this.#isPaused && !this.#status.may_pause); }

  async #poll(onError) {
    while (this.#isOpen) {
      // A hidden tab stops polling, so the server stops rendering previews.
      if (document.hidden && !this.#isPaused) {
        await sleep(300);
        continue;
      }
      try {
        const { status, preview } = await fetchView(this.#buildViewQuery());
        if (!this.#isOpen) return;
        this.#updateStatus(status);
        if (preview) this.#updateLatestPreview(preview);
        await this.#showLatestPreview();
        if (!this.#isOpen) return;
        onError();
        this.#draw();
      } catch (error) {
        if (this.#isOpen) onError(error);
        for (const { target } of this.#status?.edits.splice(0) ?? []) {
          showToast(`the change to '${target}' may not have reached the session`, true);
        }
        // The session may resume on another server, whose serials restart.
        this.#latestPreview = this.#lastNoticeSerial = this.#rateMeter.rate = undefined;
        this.#draw();
        await sleep(1000);
      }
    }
  }

  #buildViewQuery() {
    const width = Math.round(this.#tileWidth * devicePixelRatio);
    return {
      session: this.id,
      viewer: VIEWER_ID,
      seen: this.#latestPreview?.serial ?? 0,
      frozen: this.#inFlightSerials[0] || this.#draggedTile?.serial || (this.#isPaused ? this.#preview.serial : 0),
      width: this.#enlargedCamera ? 0 : width,
      enlarged: this.#enlargedCamera ?? "",
      enlarged_width: width,
      pause: Number(this.#isPaused || this.#isDrawing),
      whole: Number(byId("full-images").checked),
    };
  }

  #updateStatus(status) {
    this.#status = status;
    const latestSerial = status.notices.at(-1)?.serial ?? 0;
    for (const { serial, text, is_problem } of status.notices) {
      if (serial > (this.#lastNoticeSerial ?? latestSerial)) showToast(text, is_problem);
    }
    this.#lastNoticeSerial = latestSerial;
  }

  #updateLatestPreview(preview) {
    const now = performance.now();
    const meter = this.#rateMeter;
    if (preview.frame !== this.#latestPreview?.frame) meter.lastFrameAt = now;
    if (meter.tracked === undefined || now - meter.sampledAt >= 1000) {
      const rate = (1000 * (preview.tracked - meter.tracked)) / (now - meter.sampledAt);
      Object.assign(meter, { rate, sampledAt: now, tracked: preview.tracked });
    }
    this.#latestPreview = preview;
  }

  async #showLatestPreview() {
    const preview = this.#latestPreview;
    if (this.#isFrozen || !preview) return;
    if (preview !== this.#preview) {
      const decode = ({ picture }) => picture && createImageBitmap(picture.jpeg);
      const bitmaps = await Promise.all(preview.cameras.map(decode));
      // A drag may have started on the previous preview during decoding.
      if (this.#isFrozen || !this.#isOpen) return;
      this.#showPreview(preview, bitmaps);
    }
    this.#pendingBoxes = this.#status.edits.filter(({ action }) => action !== "remove");
  }

  #showPreview(preview, bitmaps) {
    const ids = preview.cameras.map(({ id }) => id);
    if (JSON.stringify(ids) !== JSON.stringify([...this.#tiles.keys()])) {
      this.#tiles = new Map(ids.map((id) => [id, this.#tiles.get(id) ?? this.#makeTile(id)]));
      byId("tiles").replaceChildren(...[...this.#tiles.values()].map((tile) => tile.element));
      this.#enlargedCamera = undefined;
    }
    ids.forEach((id, index) => this.#tiles.get(id).update(preview, index, bitmaps[index]));
    this.#map.update(preview);
    const present = new Set(preview.targets.map(({ id }) => id));
    for (const { id } of this.#preview?.targets ?? []) {
      if (!present.has(id) && this.#drawnTargets.delete(id)) showToast(`target '${id}' is no longer in the session`, true);
    }
    this.#preview = preview;
  }

  #makeTile(id) {
    return new Tile(id, {
      onDrag: () => this.#draw(),
      onSelect: (target) => this.#select(target),
      onBox: (tile, box) => this.#sendBox(tile, box),
      onBoxOutsideRegion: () => {
        byId("full-images").checked = true;
        this.#isPaused = false;
        showToast("the client sent only a region; full images are now requested, so draw again", true);
      },
      onEnlarge: (tile) => {
        this.#enlargedCamera = this.#enlargedCamera ? undefined : tile.id;
        this.#draw();
      },
    });
  }

  // Returns the preview's targets with the pending edits applied.
  #getTargets() {
    const removed = this.#status.edits.filter(({ action }) => action === "remove").map(({ target }) => target);
    const added = this.#pendingBoxes.filter(({ target }) => target).map(({ target }) => [target, { id: target }]);
    const kept = this.#preview.targets.filter(({ id }) => !removed.includes(id));
    const targetsById = new Map(kept.map((target) => [target.id, target]));
    for (const [id, target] of added) if (!targetsById.has(id)) targetsById.set(id, target);
    return [...targetsById.values()];
  }

  #draw() {
    const preview = this.#preview;
    if (!preview || !this.#isOpen) return;
    const targets = this.#getTargets();
    if (!targets.some(({ id }) => id === this.#selectedTarget)) this.#selectedTarget = undefined;
    this.#colours.retainTargets(targets);
    const renderState = {
      people: preview.people,
      hasFrames: preview.has_frames,
      colours: this.#colours,
      pendingBoxes: this.#pendingBoxes,
      selectedTarget: this.#selectedTarget,
      enlarged: this.#enlargedCamera,
      hasMultipleTiles: this.#tiles.size > 1,
    };
    this.#drawControls(preview);
    const isShown = ({ id }) => !this.#enlargedCamera || id === this.#enlargedCamera;
    for (const tile of this.#tiles.values()) tile.element.hidden = !isShown(tile);
    this.#tileWidth = layOutTiles(byId("tiles"), preview.cameras.filter(isShown));
    for (const tile of this.#tiles.values()) tile.draw(renderState);
    this.#map.draw(preview, renderState);
    showTargets(targets, renderState, { onSelect: (id) => this.#select(id), onRemove: (id) => this.#removeTarget(id) });
    showHealth(preview.cameras, this.#tiles);
  }

  #drawControls(preview) {
    const { awaits_box, may_pause } = this.#status;
    const isUnstarted = may_pause && preview.tracked === 0;
    setText(byId("hint"), this.#getHint(preview, isUnstarted));
    byId("hint").classList.toggle("urgent", !preview.people && this.#getTargets().length === 0);
    const [pauseLabel, resumeLabel] = isUnstarted ? ["Draw several", "Start"] : [may_pause ? "Pause" : "Freeze", "Resume"];
    setText(byId("pause"), this.#isPaused ? resumeLabel : pauseLabel);
    byId("pause").classList.toggle("primary", this.#isPaused);
    byId("session").classList.toggle("people", preview.people);
    byId("session").classList.toggle("paused", this.#isPaused || awaits_box);
    const lacksFullImage = [...this.#tiles.values()].some((tile) => tile.serial && tile.lacksFullImage);
    byId("full-images-option").hidden = preview.people || !(lacksFullImage || byId("full-images").checked);

    const { rate, lastFrameAt } = this.#rateMeter;
    const { model, live, skipped, rejected } = this.info;
    const activity = (this.#isPaused && may_pause) || awaits_box ? "paused"
      : this.#isFrozen ? "frozen, tracking continues"
      : performance.now() - lastFrameAt > IDLE_TIMEOUT_MS || !preview.has_frames ? "no incoming frames"
      : rate >= 0 && `${rate.toFixed(rate < 10 ? 1 : 0)} steps/s`;
    const details = [activity, model, live && "live", skipped && `${skipped} skipped`, rejected && `${rejected} rejected`];
    setText(byId("frame"), `Frame ${preview.frame}`);
    setText(byId("details"), details.filter(Boolean).map((detail) => ` · ${detail}`).join(""));
  }

  #getHint(preview, isUnstarted) {
    if (preview.people) return `${formatCount(preview.targets.length, "person", "people")} on the floor`;
    if (this.#inFlightSerials.length > 0) return "Propagating the box to the current frame…";
    if (this.#selectedTarget !== undefined) return `Drag a box on any camera to correct “${this.#selectedTarget}”. Esc deselects it.`;
    if (this.#getTargets().length === 0) return "Drag a box around anything, on any camera, to track it.";
    if (isUnstarted && this.#isPaused) return "Drag more boxes, and then press Start.";
    return "Drag a box to add a target. To correct one, select it first.";
  }

  #select(id) {
    this.#selectedTarget = id;
    this.#draw();
  }

  #togglePause() {
    this.#isPaused = !this.#isPaused;
    this.#draw();
  }

  #onKey(event) {
    if (!this.#preview || !this.#isOpen) return;
    if (event.key === "Escape") {
      this.#draggedTile ? this.#draggedTile.cancelDrag() : this.#select(undefined);
    } else if (event.key === " " && event.target === document.body) {
      event.preventDefault();
      if (!event.repeat) this.#togglePause();
    }
  }

  // Submits edits sequentially. Resolves to the target's id, or to undefined if the edit was rejected.
  #enqueueEdit(edit) {
    const sent = this.#editQueue.then(async () => {
      // The first box starts playback, so the server must receive the pause flag before it.
      if (this.#isPaused && this.#status.awaits_box) await fetchView(this.#buildViewQuery());
      return submitEdit(this.id, edit);
    });
    return (this.#editQueue = sent.then(
      ({ target }) => target,
      (error) => showToast(`nothing was changed: ${error.status ? error.message : "the server did not respond"}`, true),
    ));
  }

  async #sendBox(tile, box) {
    const isNew = this.#selectedTarget === undefined;
    const target = this.#selectedTarget ?? byId("name").value.trim();
    const edit = { action: isNew ? "add" : "correct", target, camera: tile.id, box, scene: tile.serial };
    const isKept = (other) => isNew || other.target !== target || other.camera !== tile.id;
    this.#pendingBoxes = [...this.#pendingBoxes.filter(isKept), edit];
    this.#inFlightSerials.push(tile.serial);
    edit.target = await this.#enqueueEdit({ ...edit });
    this.#inFlightSerials.shift();
    if (edit.target === undefined) {
      this.#pendingBoxes = this.#pendingBoxes.filter((other) => other !== edit);
    } else if (isNew) {
      this.#drawnTargets.add(edit.target);
      byId("name").value = "";
    }
    this.#draw();
  }

  async #removeTarget(id) {
    this.#drawnTargets.delete(id);
    if ((await this.#enqueueEdit({ action: "remove", target: id })) === undefined) return;
    this.#pendingBoxes = this.#pendingBoxes.filter(({ target }) => target !== id);
    this.#draw();
  }
}
