"""The host half of gpu.sh: runs the packed programs, and prints a row for each check.

It needs only the standard library. The baselines need PyTorch, and some also `transformers`,
torchvision and OpenCV.
"""

import argparse
import shlex
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from importlib import metadata
from pathlib import Path

from gpu_checks import capacity, correctness, dashboard, networks
from gpu_checks.correctness import TrackingCase
from gpu_checks.host import BUNDLE, MODES, CheckError, Host
from gpu_checks.server import Server, run_server

# The groups that share one server, and the models that each needs.
SERVER_GROUPS = {
    "jpeg": ("detr",),
    "video": ("sam2", "detr"),
    "track": ("sam2", "detr"),
    "dashboard": ("sam2", "detr"),
    "throughput": ("sam2",),
    "cameras": ("sam2",),
    "people": ("detr",),
    "bench": ("sam2", "detr"),
}
GROUPS = ("parity", "train", *SERVER_GROUPS, "mitracker", "mvtracktrans", "models")

CpuRuns = dict[TrackingCase, Future[Path]]


def list_tracking_cases(host: Host, groups: list[str]) -> list[TrackingCase]:
    cases = []
    for mode in MODES:
        if "video" in groups:
            scenes = sorted(BUNDLE.glob(f"video-scenes/{mode}-*"))
            cases += [TrackingCase("video", scene, mode) for scene in scenes]
        if "track" in groups:
            cases += [TrackingCase("track", scene, mode) for scene in host.list_scenes(mode)]
    return cases


def run_offline_checks(host: Host, groups: list[str]) -> None:
    for precision in host.precisions if "parity" in groups else ():
        for network, program, goldens in (
            ("MITracker", "epipole_parity", "goldens/mitracker"),
            ("MVTrackTrans", "epipole_mot_parity", "goldens"),
        ):
            name = f"parity, {network}, {precision}"
            host.record_check(name, correctness.check_parity, host, program, goldens, precision)
    for mode in MODES if "train" in groups else ():
        host.record_check(f"train, {mode}", correctness.check_training, host, mode)


def run_server_checks(server: Server, groups: list[str], cpu_runs: CpuRuns) -> None:
    host = server.host
    if "jpeg" in groups:
        host.record_check("JPEG formats", correctness.check_jpeg, server)
    if "video" in groups:
        for codec in ("h264", "h265"):
            host.record_check(f"decoders, {codec}", correctness.check_decoders, server, codec)
        host.record_check("GPU metrics", correctness.check_gpu_metrics, server)
    for case, cpu_run in cpu_runs.items():
        host.record_check(case.name, correctness.check_tracking, server, case, cpu_run)
    for mode in MODES if "dashboard" in groups else ():
        host.record_check(f"dashboard, {mode}", dashboard.check_dashboard, server, mode)


def measure_server(server: Server, args: argparse.Namespace) -> None:
    if "throughput" in args.only:
        capacity.measure_throughput(server, args.throughput_loads, args.seconds)
    if "cameras" in args.only:
        capacity.search_camera_count(server, capacity.LIVE_OBJECTS, args.cameras, args.seconds)
    if "people" in args.only:
        capacity.search_camera_count(
            server, capacity.LIVE_PEOPLE, args.people_cameras, args.seconds
        )
    for mode, frame_counts in capacity.JPEG_FRAME_COUNTS.items() if "bench" in args.only else ():
        for count in frame_counts:
            name = f"bench --sessions {count}, {mode}"
            server.host.record_check(name, capacity.check_jpeg_load, server, mode, count)


def run_groups(host: Host, args: argparse.Namespace) -> None:
    groups: list[str] = args.only
    # The CPU's reference runs overlap the checks that measure no speed.
    with ThreadPoolExecutor() as pool:
        cpu_runs = {
            case: pool.submit(case.run, host, f"cpu {case.name}", "--device", "cpu")
            for case in list_tracking_cases(host, groups)
        }
        run_offline_checks(host, groups)
        models = sorted({model for group in groups for model in SERVER_GROUPS.get(group, ())})
        if models:
            flags = [f"--model={model}" for model in models] + shlex.split(args.serve_flags)
            with run_server(host, "serve", *flags) as server:
                if server:
                    run_server_checks(server, groups, cpu_runs)
                    wait(cpu_runs.values())
                    measure_server(server, args)
    if "mitracker" in groups:
        networks.measure_mitracker(host, args.mitracker_sessions, args.seconds)
    if "mvtracktrans" in groups:
        host.record_check("MVTrackTrans", networks.compare_mvtracktrans_with_eager, host)
    for model in networks.MODELS if "models" in groups else ():
        host.record_check(f"step time, {model}", networks.time_model, host, model)


def parse_load(text: str) -> tuple[int, int]:
    session_count, target_count = map(int, text.split("x"))
    if min(session_count, target_count) < 1:
        raise argparse.ArgumentTypeError(f"{text} has a count below 1")
    return session_count, target_count


def parse_camera_count(text: str) -> int:
    if int(text) <= 0 or int(text) % capacity.CAMERAS_PER_SESSION != 0:
        raise argparse.ArgumentTypeError(
            f"{text} is not a positive multiple of {capacity.CAMERAS_PER_SESSION}"
        )
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "gpu.sh check", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    has_backbones = (BUNDLE / "share/epipole/models/timm").exists()
    groups = [group for group in GROUPS if group != "train" or has_backbones]
    add = parser.add_argument
    add("--only", nargs="+", choices=groups, default=groups, help="groups to run")
    add("--device", choices=("cuda", "cpu"), default="cuda")
    add("--logs", type=Path, default=BUNDLE.parent / "logs", help="a directory")
    add("--timeout-s", type=float, default=300, help="for each command")
    add("--seconds", type=float, default=4, help="of each measurement, at the target's speed")
    add("--serve-flags", default="", help="more flags for the server of the built-in models")
    add(
        "--throughput-loads",
        nargs="+",
        type=parse_load,
        default=[(8, 16), (32, 8)],
        metavar="SESSIONSxTARGETS",
        help="loads of the group throughput",
    )
    add(
        "--cameras",
        nargs="+",
        type=parse_camera_count,
        default=[32, 64, 96, 128, 144, 160, 180],
        metavar="N",
        help="loads that the group cameras bisects",
    )
    add(
        "--people-cameras",
        nargs="+",
        type=parse_camera_count,
        default=[24, 48, 72, 100, 128],
        metavar="N",
        help="loads that the group people bisects",
    )
    add(
        "--mitracker-sessions",
        nargs="+",
        type=int,
        default=[1, 8],
        metavar="N",
        help="loads of the group mitracker",
    )
    add("--torch-version", required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    versions = [each.version for each in metadata.distributions(name="torch")] or ["missing"]
    if versions[0].partition("+")[0] != args.torch_version:
        parser.error(f"python3's PyTorch is {versions[0]}; expected {args.torch_version}")
    return args


def main() -> None:
    args, start = parse_arguments(), time.monotonic()
    args.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work_directory:
        host = Host(args.device, args.timeout_s, args.logs, Path(work_directory))
        host.print_line("| Check | Result | Seconds | Details |\n|---|---|---|---|")
        try:
            run_groups(host, args)
        except CheckError as error:
            sys.exit(f"cannot render a scene: {error}")
    counts = host.result_counts
    host.print_line(
        f"\n{counts['FAILED']} failed and {counts['missed']} missed a target in "
        f"{time.monotonic() - start:.0f} s; logs are in {args.logs}"
    )
    sys.exit(counts["FAILED"] > 0)


if __name__ == "__main__":
    main()
