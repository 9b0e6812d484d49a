"""Runs `epipole serve`, and measures it under `epipole bench`."""

import json
import os
import re
import subprocess
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpu_checks.host import EPIPOLE, CheckError, Host

STAGES = ("decode", "queue", "model", "memory", "consensus", "snapshot")
SAMPLE_PERIOD_S = 0.25
# A measurement saturates the server, which must neither shed that load nor lack a memory budget.
SERVER_FLAGS = ("--overload-latency-s", 60, "--frame-memory-mib", 32768, "--max-sessions", 128)

Metrics = defaultdict[str, float]


def send_request(url: str, body: object = None) -> bytes:
    """Sends a GET request or, if `body` is given, a POST request with `body` as JSON."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=30) as response:
        return bytes(response.read())


@dataclass
class BenchRun:
    figures: dict[str, float]  # The output of `epipole bench`.
    samples: list[Metrics]  # Of the server: one before the run, some during it, and one after it.
    server_cpu_s: float

    def get_peak(self, metric: str) -> float:
        return max(sample[metric] for sample in self.samples[1:])

    def get_increase(self, metric: str) -> float:
        return self.samples[-1][metric] - self.samples[0][metric]

    def get_peak_decoder_count(self, device: str) -> int:
        return int(self.get_peak(f'epipole_video_decoders{{device="{device}"}}'))

    def describe_latency(self) -> str:
        return "p50 {latency_p50_ms:.1f} ms, p99 {latency_p99_ms:.1f} ms".format(**self.figures)

    def describe_server(self) -> str:
        """Includes the warm-up and, if there is one, the run that measures latency."""
        ms_per_step = 1000 / self.get_increase("epipole_tracked_frames_total")
        stage_ms = {
            stage: ms_per_step * self.get_increase(f'epipole_stage_seconds_sum{{stage="{stage}"}}')
            for stage in STAGES
        } | {"server CPU": ms_per_step * self.server_cpu_s, "client CPU": self.figures["cpu_ms"]}
        compute, decoder = (
            self.get_peak(f'epipole_gpu_utilisation{{engine="{engine}"}}')
            for engine in ("compute", "video_decoder")
        )
        return (
            f"ms per step: {', '.join(f'{stage} {ms:.2f}' for stage, ms in stage_ms.items())}; "
            f"peaks: GPU {compute:.0%}, NVDEC {decoder:.0%}, "
            f"{self.get_peak('epipole_gpu_memory_used_bytes') / 2**30:.1f} GiB, "
            f"{self.get_peak_decoder_count('gpu')} GPU and "
            f"{self.get_peak_decoder_count('cpu')} CPU decoders"
        )


class Server:
    def __init__(self, host: Host, name: str, flags: Sequence[object]) -> None:
        self.host = host
        self.address = self.admin_address = self.ui_address = ""
        self._log_path = host.get_log_path(name)
        command: list[object] = [EPIPOLE, "serve", "--device", host.device, *SERVER_FLAGS, *flags]
        for flag in ("--listen", "--admin", "--ui"):
            command += [flag, "127.0.0.1:0"]
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen([*map(str, command)], stderr=log, env=host.environment)

    def wait_until_ready(self, _: str) -> str:
        deadline = time.monotonic() + self.host.timeout_s
        pattern = re.compile(r'^\{.*"listen".*\}$', re.MULTILINE)
        while not (ready := pattern.search(log := self._log_path.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise CheckError(f"not ready: {log[-200:].strip()}")
            time.sleep(0.1)
        entry = json.loads(ready[0])
        self.address, self.admin_address = entry["listen"], entry["admin"]
        self.ui_address = entry["ui"]
        return "ready"

    def shut_down(self, _: str) -> str:
        self.process.terminate()
        if self.process.wait(self.host.timeout_s) != 0:
            raise CheckError(f"exit status {self.process.returncode}")
        return "exit status 0 after SIGTERM"

    def read_metrics(self, log_name: str | None = None) -> Metrics:
        """Also saves the text beside the log `log_name`, if that is given."""
        text = send_request(f"http://{self.admin_address}/metrics").decode()
        if log_name:
            self.host.get_log_path(log_name).with_suffix(".metrics").write_text(text)
        samples = re.findall(r"^(\w\S*) (\S+)$", text, re.MULTILINE)
        return defaultdict(float, {key: float(value) for key, value in samples})

    def _read_cpu_s(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def run_bench(self, name: str, *flags: object) -> BenchRun:
        command = [EPIPOLE, "bench", "--json", "--server", self.address, *flags]
        if not self.host.on_gpu:
            command += ["--size", "320x180"]
        samples, start_cpu_s = [self.read_metrics()], self._read_cpu_s()
        with ThreadPoolExecutor() as pool:
            client = pool.submit(self.host.run_command, name, *command)
            while not wait([client], SAMPLE_PERIOD_S).done:
                samples.append(self.read_metrics())
        samples.append(self.read_metrics(name))
        return BenchRun(json.loads(client.result()), samples, self._read_cpu_s() - start_cpu_s)


@contextmanager
def run_server(host: Host, name: str, *flags: object) -> Iterator[Server | None]:
    """Records the server's start-up and shutdown as checks. Yields None if it does not start."""
    server = Server(host, name, flags)
    try:
        if host.record_check(name, server.wait_until_ready) == "FAILED":
            yield None
        else:
            yield server
            host.record_check(f"{name}, shutdown", server.shut_down)
    finally:
        server.process.kill()
        server.process.wait()
