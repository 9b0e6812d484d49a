"""Writes eval/: a labelled scene, two results with injected errors, and their reference scores.

Needs numpy, scipy and trackeval.
"""

import json
import random
import sys
from pathlib import Path

import numpy as np
from trackeval.metrics import HOTA

DIRECTORY = Path(__file__).resolve().parent
sys.path.insert(0, str(DIRECTORY.parent.parent / "bench"))
from accuracy import read_csv, score_targets
from mot_accuracy import group_by_frame, score_people

FRAMES, PEOPLE, AREA = 48, 5, [0, 0, 5, 5]
HEADER = "frame,target,camera,x,y,w,h,visible,score,world_x,world_y,world_z"
rng = random.Random(6)


def format_row(*cells):
    return ",".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells)


labels, labels3d = ["frame,target,camera,x,y,w,h,visible"], ["frame,target,x,y,z"]
objects, people = [HEADER], [HEADER]
for frame in range(FRAMES):
    for p in range(PEOPLE):
        # Some people leave the area and re-enter it.
        x = 2.5 + (1 + 0.7 * p) * np.sin(0.11 * frame + p)
        y = 2.5 + 2 * np.cos(0.07 * frame + 2 * p)
        labels3d.append(format_row(frame, f"p{p}", x, y, 0))
        world = (x + rng.gauss(0, 0.3), y + rng.gauss(0, 0.3), 0)
        if rng.random() < 0.88:
            track = (p + 1) % 2 if p < 2 and frame > 30 else p + 10 * (p == 2 and frame > 15)
            people.append(format_row(frame, track, "left", "", "", "", "", 0, 0, *world))
        for c, camera in enumerate(["left", "right"] if p < 2 else []):
            box = [40 + 30 * x + 9 * c, 20 + 20 * y, 30 + p, 50]
            visible = (frame + 5 * p + 7 * c) % 22 < 17
            labels.append(format_row(frame, f"p{p}", camera, *box, int(visible)))
            lost = p == c and 20 <= frame < 38
            predicted = [v + rng.gauss(0, 2) + 25 * lost * (i == 0) for i, v in enumerate(box)]
            flag = int(visible == (rng.random() < 0.85))
            predicted = predicted if rng.random() < 0.95 else [""] * 4
            position = world if frame % 9 else [""] * 3
            target = ["p0", "p1@4"][p]
            objects.append(format_row(frame, target, camera, *predicted, flag, 1, *position))
    if frame % 3 == 0:
        people.append(format_row(frame, 99, "left", "", "", "", "", 0, 0, 0.1 * frame, 1.0, 0))

init_boxes = {"left": [100, 80, 30, 50]}
targets = [
    {"id": "p0", "boxes": init_boxes},
    {"id": "p1@4", "boxes": init_boxes, "first_frame": 4, "last_frame": 44},
]
scene = DIRECTORY / "eval"
scene.mkdir(exist_ok=True)
tables = {"labels": labels, "labels3d": labels3d, "objects": objects, "people": people}
for name, lines in tables.items():
    (scene / f"{name}.csv").write_text("\n".join(lines) + "\n")
(scene / "init.json").write_text(json.dumps({"targets": targets}) + "\n")
(scene / "people.json").write_text(json.dumps({"area": AREA}) + "\n")


def compute_hota(ground_truth, predicted):
    frames = sorted(ground_truth)
    data = {}
    for side, points in (("gt", ground_truth), ("tracker", predicted)):
        ids = sorted({name for frame in frames for name in points[frame]})
        data[f"{side}_ids"] = [np.array([ids.index(n) for n in points[f]], int) for f in frames]
        data[f"num_{side}_ids"] = len(ids)
        data[f"num_{side}_dets"] = sum(len(points[frame]) for frame in frames)
    data["similarity_scores"] = []
    for frame in frames:
        a, b = (np.reshape(list(p[frame].values()), (-1, 2)) for p in (ground_truth, predicted))
        distances = np.linalg.norm(a[:, None] - b[None], axis=2)
        data["similarity_scores"].append(np.maximum(0, 1 - distances / 2))
    result = HOTA().eval_sequence(data)
    return {key.lower(): 100 * result[key].mean() for key in ("HOTA", "DetA", "AssA", "LocA")}


def read_points(name, x, y):
    rows = read_csv(scene / name)
    return group_by_frame([(r["frame"], r["target"], r[x], r[y]) for r in rows], AREA)


expected = {
    "objects": score_targets(scene, targets, read_csv(scene / "objects.csv")),
    "people": score_people(
        {"area": AREA}, read_csv(scene / "labels3d.csv"), read_csv(scene / "people.csv")
    )
    | compute_hota(
        read_points("labels3d.csv", "x", "y"), read_points("people.csv", "world_x", "world_y")
    ),
}
(scene / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
