"""Measures the service's throughput, and the number of live cameras that it can serve."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from gpu_checks.host import BUNDLE, EPIPOLE, CheckError, Host, Measurement
from gpu_checks.server import BenchRun, Server

CAMERAS_PER_SESSION = 4
CAMERA_FPS = 30
TARGET_VIEWS_PER_S = 10_000
TARGET_PEER_SPEEDUP = 20
MAX_P99_MS = 100
MIN_TRACKED_FRACTION = 0.99
# Frame sets per session of the JPEG loads, by mode and session count.
JPEG_FRAME_COUNTS = {"objects": {1: 600, 16: 200, 64: 80}, "people": {1: 200, 16: 30, 64: 10}}


@dataclass
class LiveProfile:
    mode: str
    stride: int  # Every picture is decoded, and one in `stride` is tracked.
    target_camera_count: int


LIVE_OBJECTS = LiveProfile("objects", stride=1, target_camera_count=128)
LIVE_PEOPLE = LiveProfile("people", stride=3, target_camera_count=100)


def get_mode_flags(mode: str) -> list[object]:
    return ["--people", 20] if mode == "people" else []


def require_tracks(run: BenchRun) -> None:
    """A server that gets no pictures, or loses its targets, may appear fast."""
    if run.figures["visible_views"] < max(1, run.figures["looked_at_views"] / 2):
        raise CheckError(
            "only {visible_views:.1f} of {looked_at_views:.1f} views per step are visible".format(
                **run.figures
            )
        )


def check_jpeg_load(name: str, server: Server, mode: str, session_count: int) -> str:
    flags = ["--jpeg", 90, "--sessions", session_count, *get_mode_flags(mode)]
    if server.host.on_gpu:
        flags += ["--warm-up", 4, "--frames", JPEG_FRAME_COUNTS[mode][session_count]]
    else:
        flags += ["--frames", 1, "--cameras", 2]
    run = server.run_bench(name, *flags)
    return (
        f"{run.figures['steps_a_second']:.0f} steps/s; {run.describe_latency()}; "
        f"{run.figures['visible_views']:.1f} visible views; {run.describe_server()}"
    )


def measure_peer_views_per_s(name: str, host: Host) -> float:
    weights, scene = host.work_directory / "sam2", host.work_directory / "peer-scene"
    weights.mkdir()
    for pattern in ("sam2-configuration/*", "share/epipole/models/*/sam2*/*/*.safetensors"):
        for path in BUNDLE.glob(pattern):
            (weights / path.name).symlink_to(path)
    # The memory bank is full after 7 frames, and the peer reports its median time.
    flags: list[object] = ["--cameras", 1, "--width", 1920, "--height", 1080, "--count", 1]
    flags += ["--occluders", 0, "--frames", 30 if host.on_gpu else 2]
    host.run_command(name, EPIPOLE, "synth", scene, *flags)
    command = [sys.executable, BUNDLE / "bench/sam2_peer.py", scene, "--weights", weights]
    output = host.run_command(name, *command, "--output", scene.with_suffix(".csv"))
    return 1000 / float(re.findall(r"per target and view: (\S+)", output)[0])


def measure_throughput(server: Server, loads: Sequence[tuple[int, int]], seconds: float) -> None:
    """`loads` has pairs of a session count and the number of targets in each session."""
    host, rates = server.host, list[float]()

    def measure_load(name: str, session_count: int, target_count: int) -> Measurement:
        step_rate = TARGET_VIEWS_PER_S / (session_count * target_count * CAMERAS_PER_SESSION)
        flags = ["--video", "h264", "--sessions", session_count, "--targets", target_count]
        flags += ["--frames", max(10, round(seconds * step_rate)) if host.on_gpu else 2]
        run = server.run_bench(name, *flags, "--no-latency")
        require_tracks(run)
        rates.append(rate := run.figures["views_a_second"])
        detail = f"{rate:,.0f} targets x views/s (target {TARGET_VIEWS_PER_S:,})"
        return Measurement(f"{detail}; {run.describe_server()}", rate >= TARGET_VIEWS_PER_S)

    def compare_with_peer(name: str) -> Measurement:
        peer_rate = measure_peer_views_per_s(name, host)
        speedup = max(rates, default=0) / peer_rate
        detail = f"{speedup:.1f} times its {peer_rate:.1f} views/s (target {TARGET_PEER_SPEEDUP})"
        return Measurement(detail, speedup >= TARGET_PEER_SPEEDUP)

    for load in loads:
        host.record_check(
            "throughput, {} sessions of {} targets".format(*load), measure_load, *load
        )
    host.record_check("throughput against sam2_peer.py", compare_with_peer)


def measure_live_load(
    name: str, server: Server, profile: LiveProfile, camera_count: int, seconds: float
) -> Measurement:
    send_hz = CAMERA_FPS / profile.stride
    flags = ["--video", "h264", "--fps", CAMERA_FPS, "--stride", profile.stride]
    flags += ["--sessions", camera_count // CAMERAS_PER_SESSION, *get_mode_flags(profile.mode)]
    run = server.run_bench(name, *flags, "--frames", max(1, round(seconds * send_hz)))
    require_tracks(run)
    tracked_hz, p99_ms = run.figures["tracked_hz"], run.figures["latency_p99_ms"]
    # Under load, a live session in objects mode runs the model in fewer views.
    view_count = run.figures["looked_at_views"]
    has_all_views = view_count >= MIN_TRACKED_FRACTION * CAMERAS_PER_SESSION
    return Measurement(
        f"{tracked_hz:.1f} of {send_hz:.0f} Hz (slowest session {run.figures['tracked_hz_min']:.1f})"
        f"; {run.describe_latency()} (target {MAX_P99_MS}); {run.figures['targets']:.1f} targets; "
        f"{view_count:.1f} views with inference; "
        f"{run.figures['sent_kb'] * 8 * send_hz / CAMERAS_PER_SESSION / 1000:.1f} Mbit/s a camera; "
        f"{run.describe_server()}",
        has_all_views and p99_ms < MAX_P99_MS and tracked_hz >= MIN_TRACKED_FRACTION * send_hz,
    )


def search_camera_count(
    server: Server, profile: LiveProfile, camera_counts: Sequence[int], seconds: float
) -> None:
    """Bisects `camera_counts` for the largest load that is served, starting at the target."""
    host, candidates, best_count = server.host, sorted(camera_counts), 0
    while candidates:
        has_target = profile.target_camera_count in candidates
        count = profile.target_camera_count if has_target else candidates[len(candidates) // 2]
        name = f"{count} live cameras, {profile.mode}"
        if host.record_check(name, measure_live_load, server, profile, count, seconds) == "met":
            best_count = count
            candidates = [candidate for candidate in candidates if candidate > count]
        else:
            candidates = [candidate for candidate in candidates if candidate < count]
    summary = Measurement(
        f"{best_count}, of the loads {sorted(camera_counts)} (target {profile.target_camera_count})",
        best_count >= profile.target_camera_count,
    )
    host.record_check(f"most live cameras, {profile.mode}", lambda _: summary)
