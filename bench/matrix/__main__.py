"""Benchmarks the program, varying one parameter at a time, and prints Markdown tables."""

import argparse
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from interfaces import (
    FRAME_FLAGS,
    Clip,
    run,
    time_asyncio,
    time_bench,
    time_command,
    time_grpc,
    time_python,
)
from serving import STEP_STAGES, Metrics, Server

Rows = Iterator[tuple[str, Metrics]]

SCENE_FRAMES = 120
SERVICE_COLUMNS = {
    "steps_a_second": "Steps/s",
    "latency_p50_ms": "p50 ms",
    "latency_p99_ms": "p99 ms",
    "sent_kb": "kB sent",
    "cpu_ms": "Client CPU ms",
    "server_cpu_ms": "Server CPU ms",
    "decode_ms": "Decode",
    "model_ms": "Model",
    "memory_ms": "Memory",
    "consensus_ms": "Consensus",
    "server_mb": "Server MB",
    "visible_views": "Visible views",
}
BUDGET = "--views-per-step 1"
# Flags of `epipole bench`, in addition to --jpeg 90, and the frame count for each.
LOADS = [
    ("", 200),
    *((f"--size {size}", 100) for size in ("640x360", "1280x720", "3840x2160")),
    *((f"--cameras {count}", 800 // max(4, count)) for count in (1, 16, 32)),
    *((f"--targets {count}", 40) for count in (10, 50)),
    *((f"--sessions {count}", max(12, 320 // count)) for count in (4, 16, 64)),
    ("--no-consensus", 100),
    ("--model sam2-fine", 100),
    ("--views-per-step 2", 300),
    (BUDGET, 300),
    (f"{BUDGET} --targets 10", 100),
    *((f"{BUDGET} --regions --cameras {count}", 600) for count in (4, 16, 32)),
    (f"{BUDGET} --fps 30", 600),
    ("--fps 30", 600),
    ("--fps 30 --sessions 4", 300),
    ("--people 20", 8),
    ("--people 500 --cameras 32 --detections", 100),
]


class Matrix:
    def __init__(self, args: argparse.Namespace, directory: Path) -> None:
        self.args = args
        self.directory = directory
        self.program: Path = args.build / "epipole"

    def scale_steps(self, nominal: int) -> int:
        return max(3, round(nominal * float(self.args.length)))

    @cached_property
    def scene(self) -> Path:
        flags = ["--cameras", 4, "--width", 1920, "--height", 1080, "--count", 1, "--occluders", 0]
        flags += ["--seed", self.args.seed, "--frames", self.scale_steps(SCENE_FRAMES)]
        run(self.program, "synth", self.directory / "scene", *flags)
        return self.directory / "scene"

    def measure_with_server(self, measure: Callable[..., Metrics], *arguments: object) -> Metrics:
        with Server(self.program) as server:
            return measure(server.address, *arguments) | server.get_costs()

    def time_cpp(self, address: str, *flags: object) -> Metrics:
        return time_bench(self.program, "--server", address, *flags)

    def measure_interfaces(self) -> Rows:
        frames, output = self.scale_steps(SCENE_FRAMES), ("--output", self.directory / "tracks.csv")
        if self.args.baseline:
            baseline = shlex.split(self.args.baseline)
            yield "Baseline", time_command(frames, *baseline, self.scene, *output)
        for flags in ("", BUDGET):
            command = (self.program, "track", self.scene, *output, *flags.split())
            yield f"`track {flags}`".replace(" `", "`"), time_command(frames, *command)
        for kind, frame_flags in FRAME_FLAGS.items():
            clip = Clip(self.scene, kind, self.scale_steps(100))
            bench = (self.scene, "--frames", clip.steps, *frame_flags)
            yield f"{kind}, in one process", time_bench(self.program, *bench)
            if not (clip.regions or clip.videos):
                yield f"{kind}, gRPC alone", self.measure_with_server(time_grpc, clip)
            yield f"{kind}, C++", self.measure_with_server(self.time_cpp, *bench)
            yield f"{kind}, Python", self.measure_with_server(time_python, clip)
            yield f"{kind}, asyncio", self.measure_with_server(time_asyncio, clip)

    def measure_loads(self) -> Rows:
        for flags, frames in LOADS:
            bench = ("--jpeg", 90, "--frames", self.scale_steps(frames), *flags.split())
            yield f"`{flags}`" if flags else "None", self.measure_with_server(self.time_cpp, *bench)

    def measure_overhead(self) -> Rows:
        for flags in (
            "--jpeg 90",
            f"--jpeg 90 {BUDGET}",
            "--jpeg 90 --regions",
            "--size 640x360",
            "",
        ):
            bench = ("--one-at-a-time", "--frames", self.scale_steps(200), *flags.split())
            metrics = self.measure_with_server(self.time_cpp, *bench)
            stages_ms = sum(metrics[f"{stage}_ms"] for stage in STEP_STAGES)
            overhead_percent = 100 * (1 - stages_ms / metrics["latency_mean_ms"])
            metrics |= {"stages": stages_ms, "overhead_percent": overhead_percent}
            yield f"`{flags}`" if flags else "None", metrics

    def measure_networks(self) -> Rows:
        for model in ("sam2", "detr", "release", "paper-base", "paper-small", "mvtracktrans"):
            seconds, peak_mb = run(
                self.args.build / "epipole_time_models", "cpu", "int8", model
            ).split()
            yield f"`{model}`", {"seconds": float(seconds), "mb": float(peak_mb)}

    def measure_products(self) -> Rows:
        for line in run(self.args.build / "epipole_time_products").splitlines():
            name, limit, products, layers = line.split("\t")
            rates = {"products": float(products), "layers": float(layers)}
            percentages = {k: 100 * v / float(limit) for k, v in rates.items()}
            yield name, {"limit": float(limit)} | percentages

    def measure_tools(self) -> Rows:
        with Server(self.program) as server:
            yield "`serve`, until ready", {"seconds": server.ready_s}
        frames, steps, seed = self.scale_steps(300), self.scale_steps(20), self.args.seed
        scene, tracks = self.directory / "default", self.directory / "default.csv"
        commands: dict[str, tuple[object, ...]] = {
            f"`synth`, {frames} frames": ("synth", scene, "--seed", seed, "--frames", frames),
            "`track` on those": ("track", scene, "--output", tracks),
            "`track --render`": ("track", scene, "--render", self.directory / "tracks.mp4"),
            "`eval`": ("eval", scene, tracks),
            "`eval --report`": ("eval", scene, tracks, "--report", self.directory / "report.html"),
            f"`train object --preset small`, {steps} steps a stage": (
                *("train", "object", scene, "--preset", "small"),
                *("--stage1-steps", steps, "--stage2-steps", steps),
                *("--output", self.directory / "small.safetensors"),
            ),
        }
        for name, command in commands.items():
            yield name, time_command(1, self.program, *command)


TABLES: dict[str, tuple[Callable[[Matrix], Rows], dict[str, str]]] = {
    "interfaces": (Matrix.measure_interfaces, SERVICE_COLUMNS),
    "loads": (Matrix.measure_loads, SERVICE_COLUMNS),
    "overhead": (
        Matrix.measure_overhead,
        {
            "latency_mean_ms": "Round trip, ms",
            "stages": "The step, ms",
            "overhead_percent": "The rest, %",
        },
    ),
    "networks": (Matrix.measure_networks, {"seconds": "Seconds a step", "mb": "MB"}),
    "products": (
        Matrix.measure_products,
        {"limit": "Limit, GOP/s", "products": "Products, %", "layers": "Whole layers, %"},
    ),
    "tools": (Matrix.measure_tools, {"seconds": "Seconds"}),
}


def format_cell(value: float | None) -> str:
    return "" if value is None else f"{value:.{0 if value >= 20 else 1 if value >= 1 else 2}f}"


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("./run bench", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("tables", nargs="*", choices=list(TABLES), help="all by default")
    parser.add_argument("--baseline", help="a tracker, run as COMMAND SCENE --output FILE.csv")
    parser.add_argument("--seed", type=int, default=2027, help="seed of the rendered scenes")
    parser.add_argument("--length", type=float, default=1, help="scales the number of frames")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        matrix = Matrix(args, Path(directory))
        for name in args.tables or TABLES:
            rows, columns = TABLES[name]
            print_row([name.capitalize(), *columns.values()])
            print("|---" * (1 + len(columns)) + "|")
            for label, metrics in rows(matrix):
                print_row([label, *(format_cell(metrics.get(key)) for key in columns)])
            print()


if __name__ == "__main__":
    main()
