"""MOTA and IDF1 of ground-plane positions, for accuracy.py."""

from collections import Counter, defaultdict

import numpy as np
from scipy.optimize import linear_sum_assignment

GATE_M = 1.0


def compute_mota_idf1(ground_truth: dict, predicted: dict) -> dict:
    """Both arguments map frame -> {id: (x, y)}."""
    last_match: dict[str, str] = {}
    match_counts: Counter[tuple[str, str]] = Counter()
    errors = 0
    for frame in sorted(ground_truth):
        people, tracks = ground_truth[frame], predicted.get(frame, {})
        distances = {
            (p, t): np.hypot(a[0] - b[0], a[1] - b[1])
            for p, a in people.items()
            for t, b in tracks.items()
        }
        distances = {pair: distance for pair, distance in distances.items() if distance <= GATE_M}
        match_counts.update(distances.keys())
        matches: dict = {}
        for p in people:
            if (p, last_match.get(p)) in distances and last_match[p] not in matches.values():
                matches[p] = last_match[p]
        free_people = [p for p in people if p not in matches]
        free_tracks = [t for t in tracks if t not in matches.values()]
        cost = np.array([[distances.get((p, t), 1e6) for t in free_tracks] for p in free_people])
        for i, j in zip(*linear_sum_assignment(cost)) if cost.size else []:
            if cost[i, j] <= GATE_M:
                p = free_people[i]
                errors += p in last_match and last_match[p] != free_tracks[j]
                matches[p] = last_match[p] = free_tracks[j]
        errors += len(people) + len(tracks) - 2 * len(matches)
    ids = [sorted({pair[side] for pair in match_counts}) for side in (0, 1)]
    counts = np.array([[match_counts[p, t] for t in ids[1]] for p in ids[0]])
    idtp = counts[linear_sum_assignment(counts, maximize=True)].sum() if counts.size else 0
    total = sum(map(len, ground_truth.values()))
    reported = sum(len(predicted.get(frame, {})) for frame in ground_truth)
    return {"mota": 100 * (1 - errors / total), "idf1": 200 * idtp / (total + reported)}


def group_by_frame(points: list[tuple], area: list[float]) -> dict:
    """Groups (frame, id, x, y) by frame. A return to the area starts a new id."""
    frames: dict[int, dict] = defaultdict(dict)
    last_seen: dict[str, int] = {}
    reentries: Counter[str] = Counter()
    for frame, name, x, y in sorted(
        {(int(f), name, float(x), float(y)) for f, name, x, y in points}
    ):
        if area[0] <= x <= area[2] and area[1] <= y <= area[3]:
            reentries[name] += frame - last_seen.get(name, frame) > 10
            last_seen[name] = frame
            frames[frame][f"{name}#{reentries[name]}"] = (x, y)
    return frames


def score_people(spec: dict, labels3d: list[dict], rows: list[dict]) -> dict:
    labels = [r for r in labels3d if r["target"] not in spec.get("not_people", [])]
    ground_truth = [(r["frame"], r["target"], r["x"], r["y"]) for r in labels]
    predicted = [
        (r["frame"], r["target"], r["world_x"], r["world_y"]) for r in rows if r["world_x"] != ""
    ]
    area = spec["area"]
    return compute_mota_idf1(group_by_frame(ground_truth, area), group_by_frame(predicted, area))
