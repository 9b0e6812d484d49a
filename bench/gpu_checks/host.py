"""Runs the bundle's programs, keeps their logs, and prints the table of results."""

import os
import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

BUNDLE = Path(__file__).resolve().parents[2]
EPIPOLE = BUNDLE / "bin/epipole"
MODES = ("objects", "people")
# Container runtimes mount the driver here, with the libraries of NVDEC and NVML.
DRIVER_DIRECTORY = Path("/usr/local/nvidia/lib64")


class CheckError(Exception):
    pass


@dataclass
class Measurement:
    """The result of a speed check. The targets are for an H100, so a miss is not a failure."""

    detail: str
    meets_target: bool


class Host:
    def __init__(
        self, device: str, timeout_s: float, log_directory: Path, work_directory: Path
    ) -> None:
        self.device = device
        self.on_gpu = device != "cpu"
        self.precisions = ("fp32", "bf16") if self.on_gpu else ("fp32",)
        self.timeout_s = timeout_s
        self.log_directory = log_directory
        self.work_directory = work_directory
        self.result_counts: Counter[str] = Counter()
        site_packages = Path(str(metadata.distribution("torch").locate_file("")))
        directories = [site_packages / "torch/lib", *site_packages.glob("nvidia/*/lib")]
        search_path = [*directories, os.getenv("LD_LIBRARY_PATH"), DRIVER_DIRECTORY]
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": ":".join(str(entry) for entry in search_path if entry),
            "HF_HUB_OFFLINE": "1",
        }

    def get_log_path(self, name: str) -> Path:
        return self.log_directory / (re.sub(r"\W+", "-", name) + ".log")

    def run_command(self, log_name: str, *command: object) -> str:
        """Returns stdout. Appends the command and its output to the log `log_name`."""
        words, log_path = [str(word) for word in command], self.get_log_path(log_name)
        with log_path.open("a") as log:
            print("$", *words, file=log, flush=True)
            process = subprocess.run(
                words,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=self.environment,
                timeout=self.timeout_s,
                check=False,
            )
            log.write(process.stdout)
        if process.returncode != 0:
            lines = log_path.read_text(errors="replace").splitlines()
            message = next((line for line in lines if "FAILED" in line), lines[-1])
            raise CheckError(f"exit status {process.returncode}: {message[:200]}")
        return process.stdout

    def print_line(self, line: str) -> None:
        print(line, flush=True)
        with (self.log_directory / "table.md").open("a") as table:
            print(line, file=table)

    def record_check(
        self, name: str, check: Callable[..., str | Measurement], *arguments: object
    ) -> str:
        """Calls check(name, *arguments), prints its row, and returns its result."""
        start = time.monotonic()
        try:
            outcome = check(name, *arguments)
        except (CheckError, subprocess.TimeoutExpired, OSError, LookupError, ValueError) as error:
            result, detail = "FAILED", f"{type(error).__name__}: {error}"
        else:
            if isinstance(outcome, Measurement):
                result, detail = "met" if outcome.meets_target else "missed", outcome.detail
            else:
                result, detail = "passed", outcome
        self.result_counts[result] += 1
        self.print_line(f"| {name} | {result} | {time.monotonic() - start:.0f} | {detail} |")
        return result

    def render_scenes(self, mode: str) -> Path:
        directory = self.work_directory / f"rendered-{mode}"
        if not directory.exists():
            flags = ["--people"] if mode == "people" else []
            frame_count = 60 if self.on_gpu else 8
            self.run_command("synth", EPIPOLE, "synth", directory, "--frames", frame_count, *flags)
        return directory

    def list_scenes(self, mode: str) -> list[Path]:
        marker = "people.json" if mode == "people" else "init.json"
        scenes = sorted(path.parent for path in BUNDLE.glob(f"scenes/*/{marker}"))
        return scenes or [self.render_scenes(mode)]

    def track_scene(self, name: str, scene: Path, mode: str, *flags: object) -> Path:
        output = self.work_directory / self.get_log_path(name).with_suffix(".csv").name
        flags += ("--people",) if mode == "people" else ()
        self.run_command(name, EPIPOLE, "track", scene, "--output", output, *flags)
        return output
