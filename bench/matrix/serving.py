"""Starts a server for one measurement, and reads its resource usage."""

import json
import os
import re
import subprocess
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Self

Metrics = dict[str, float]
STEP_STAGES = ("decode", "model", "memory", "consensus")


class Server:
    def __init__(self, program: Path, flags: Sequence[str] = ()) -> None:
        start = time.perf_counter()
        command = [str(program), "serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
        self._process = subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True)
        assert self._process.stderr
        lines = (json.loads(line) for line in self._process.stderr if line.startswith("{"))
        ready = next((entry for entry in lines if "listen" in entry), None)
        if ready is None:
            raise SystemExit(f"`epipole serve {' '.join(flags)}` did not start")
        self.ready_s = time.perf_counter() - start
        self.address: str = ready["listen"]
        self._admin: str = ready["admin"]
        self._start_cpu_s = self._read_cpu_s()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def _read_cpu_s(self) -> float:
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def get_costs(self) -> Metrics:
        """Returns the mean time per step of each stage, and the peak memory."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self._admin}/metrics") as response:
            lines = response.read().decode().splitlines()
        metrics = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        steps = float(metrics["epipole_tracked_frames_total"])
        seconds = {
            s: float(metrics[f'epipole_stage_seconds_sum{{stage="{s}"}}']) for s in STEP_STAGES
        }
        seconds["server_cpu"] = self._read_cpu_s() - self._start_cpu_s
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        peak_kib = int(re.findall(r"VmHWM:\s+(\d+)", status)[0])
        costs = {f"{name}_ms": 1000 * total / steps for name, total in seconds.items()}
        return costs | {"server_mb": peak_kib * 1024 / 1e6}
