"""Compares the GPU's results with golden files, and with the CPU's."""

import csv
import json
import math
import statistics
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from gpu_checks.host import BUNDLE, EPIPOLE, CheckError, Host
from gpu_checks.server import Server

# Two runs agree on a target in a frame if its positions (without a rig, its boxes) are this close.
MAX_DISTANCE_M = 0.25
MAX_DISTANCE_BOX_SIDES = 0.25
# Rounding can swap an identity or change when a track starts, so full agreement is not expected.
MIN_AGREEMENT = 0.9

Points = dict[tuple[str, ...], list[tuple[float, float, float]]]


@dataclass(frozen=True)
class TrackingCase:
    group: str
    scene: Path
    mode: str

    @property
    def name(self) -> str:
        return f"{self.group} {self.scene.name}, {self.mode}"

    def run(self, host: Host, name: str, *flags: object) -> Path:
        # Otherwise `track --server` sends the video's packets, and nvJPEG is not used.
        if self.group == "track" and self.mode == "people":
            flags += ("--jpeg", 95)
        return host.track_scene(name, self.scene, self.mode, *flags)


def read_points(path: Path, match_ids: bool) -> Points:
    """Groups (x, y, max_distance) of a results CSV by frame and, if `match_ids`, by target."""
    unique = {}
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            key = (row["frame"], row["target"], "" if row["world_x"] else row["camera"])
            if row["world_x"]:
                unique[key] = (float(row["world_x"]), float(row["world_y"]), MAX_DISTANCE_M)
            elif row["visible"] == "1":
                x, y, w, h = (float(row[column]) for column in "xywh")
                unique[key] = (x + w / 2, y + h / 2, MAX_DISTANCE_BOX_SIDES * math.sqrt(w * h))
    points: Points = defaultdict(list)
    for (frame, target, camera), point in unique.items():
        points[frame, target if match_ids else "", camera].append(point)
    return points


def compute_agreement(first: Points, second: Points) -> float:
    """Returns the fraction of both runs' points that have a nearby point in the other run."""
    matched = [
        any(math.dist(point[:2], other[:2]) <= point[2] for other in others.get(key, []))
        for points, others in ((first, second), (second, first))
        for key, group in points.items()
        for point in group
    ]
    return statistics.fmean(matched) if matched else 0


def check_parity(name: str, host: Host, program: str, goldens: str, precision: str) -> str:
    report = host.run_command(
        name, BUNDLE / "bin" / program, host.device, precision, BUNDLE / goldens
    )
    errors = {line.split()[0]: float(line.split()[1]) for line in report.splitlines()}
    worst = max(errors, key=lambda tensor: errors[tensor])
    return f"{len(errors)} comparisons; largest error {errors[worst]:.2g} ({worst})"


def check_training(name: str, host: Host, mode: str) -> str:
    """Trains a network for a few steps, and tracks with its weights."""
    scene, weights = host.render_scenes(mode), host.work_directory / f"{mode}.safetensors"
    step_count = 20 if host.on_gpu else 2
    flags: list[object] = ["crowd", "--max-steps", step_count]
    if mode == "objects":  # Width 384 selects DINOv2-S, a quarter of DINOv2-B's upload.
        flags = ["object", "--width", 384, "--stage1-steps", step_count]
        flags += ["--stage2-steps", step_count]
    device = ("--device", host.device)
    host.run_command(name, EPIPOLE, "train", *flags, scene, "--output", weights, *device)
    if "not finite" in host.get_log_path(name).read_text():
        raise CheckError("a gradient is not finite")
    host.track_scene(name, scene, mode, "--model", weights, *device)
    return f"{step_count} steps per stage; the weights load and track"


def check_jpeg(name: str, server: Server) -> str:
    host, program = server.host, BUNDLE / "bin/epipole_jpeg_parity"
    scene = host.list_scenes("people")[0]
    report = host.run_command(name, program, host.device, server.address, scene)
    return "; ".join(report.splitlines())


def check_tracking(name: str, server: Server, case: TrackingCase, cpu_run: Future[Path]) -> str:
    host, scene, mode = server.host, case.scene, case.mode
    results = [case.run(host, name, "--server", server.address), cpu_run.result()]
    agreement = compute_agreement(*(read_points(path, mode == "objects") for path in results))
    detail = f"{agreement:.1%} of positions agree with the CPU's"
    if (scene / ("labels3d.csv" if mode == "people" else "labels.csv")).exists():
        flags = ["--json", *(["--people"] if mode == "people" else [])]
        actual, expected = (
            json.loads(host.run_command(name, EPIPOLE, "eval", scene, path, *flags))
            for path in results
        )
        for key in ("mota", "idf1") if mode == "people" else ("auc",):
            detail += f"; {key} {actual[key]:.1f} (CPU {expected[key]:.1f})"
    if agreement < MIN_AGREEMENT:
        raise CheckError(f"{detail}; expected at least {MIN_AGREEMENT:.0%}")
    return detail


def check_decoders(name: str, server: Server, codec: str) -> str:
    """A server falls back to the CPU's decoder, so only its metrics show that NVDEC works."""
    frame_count = 1000 if server.host.on_gpu else 30  # Enough for several samples of the metrics.
    flags = ("--video", codec, "--cameras", 2, "--one-at-a-time", "--frames", frame_count)
    run = server.run_bench(name, *flags)
    counts = {device: run.get_peak_decoder_count(device) for device in ("gpu", "cpu")}
    expected = {"gpu": 2, "cpu": 0} if server.host.on_gpu else {"gpu": 0, "cpu": 2}
    detail = f"{run.figures['visible_views']:.2f} visible views; {run.describe_server()}"
    if counts != expected or run.figures["visible_views"] < 1.9:
        raise CheckError(f"{detail}; expected 2 views and the decoders {expected}")
    return detail


def check_gpu_metrics(name: str, server: Server) -> str:
    metrics = server.read_metrics(name)
    used, total = (metrics[f"epipole_gpu_memory_{kind}_bytes"] for kind in ("used", "total"))
    engines = {key: value for key, value in metrics.items() if "gpu_utilisation{" in key}
    detail = f"{used / 2**30:.1f} of {total / 2**30:.1f} GiB; utilisation {[*engines.values()]}"
    are_valid = bool(engines) and all(0 <= value <= 1 for value in engines.values())
    if not are_valid or (server.host.on_gpu and not 0 < used < total):
        raise CheckError(f"{detail}; expected a value for each")
    return detail
