"""Times the networks on generated weights, beside eager PyTorch."""

import sys
from collections.abc import Sequence

from gpu_checks.host import BUNDLE, EPIPOLE, CheckError, Host, Measurement
from gpu_checks.server import Server, run_server

EAGER_BASELINES = {
    "release": "eager_baseline.py",
    "mvtracktrans": "mvtracktrans_eager.py",
    "detr": "detr_eager.py",
}
MODELS = (*EAGER_BASELINES, "sam2", "stage1", "paper-base", "paper-small")
TARGET_MITRACKER_STEPS_PER_S = 250
TARGET_MVTRACKTRANS_SPEEDUP = 4


def measure_step_ms(name: str, host: Host, model: str, precision: str) -> float:
    program = BUNDLE / "bin/epipole_time_models"
    return 1000 * float(host.run_command(name, program, host.device, precision, model).split()[0])


def measure_eager_step_ms(name: str, host: Host, model: str, precision: str) -> float:
    command: list[object] = [sys.executable, BUNDLE / "bench" / EAGER_BASELINES[model]]
    command += ["--device", host.device, "--steps", 20 if host.on_gpu else 1]
    command += ["--bf16"] if precision == "bf16" else []
    return 1000 * float(host.run_command(name, *command).split()[0])


def time_model(name: str, host: Host, model: str) -> str:
    details = []
    for precision in host.precisions:
        details.append(f"{precision} {measure_step_ms(name, host, model, precision):.1f} ms")
        if model not in EAGER_BASELINES:
            continue
        try:
            baseline = f"{measure_eager_step_ms(name, host, model, precision):.1f} ms"
        except CheckError:  # A baseline is optional, and may need a package that the host lacks.
            baseline = "unavailable"
        details[-1] += f" (eager PyTorch: {baseline})"
    return "; ".join(details)


def compare_mvtracktrans_with_eager(name: str, host: Host) -> Measurement:
    """The baseline is the faster of eager PyTorch's precisions."""
    step_ms = measure_step_ms(name, host, "mvtracktrans", host.precisions[-1])
    eager_ms = {p: measure_eager_step_ms(name, host, "mvtracktrans", p) for p in host.precisions}
    speedup = min(eager_ms.values()) / step_ms
    return Measurement(
        f"{speedup:.1f} times eager (target {TARGET_MVTRACKTRANS_SPEEDUP}): {step_ms:.1f} ms in "
        f"{host.precisions[-1]}; eager {', '.join(f'{p} {ms:.1f} ms' for p, ms in eager_ms.items())}",
        speedup >= TARGET_MVTRACKTRANS_SPEEDUP,
    )


def report_mitracker_rate(steps_per_s: float, detail: str) -> Measurement:
    return Measurement(
        f"{steps_per_s:.1f} steps/s (target {TARGET_MITRACKER_STEPS_PER_S}); {detail}",
        steps_per_s >= TARGET_MITRACKER_STEPS_PER_S,
    )


def measure_mitracker(host: Host, session_counts: Sequence[int], seconds: float) -> None:
    weights, precision = host.work_directory / "release.safetensors", host.precisions[-1]

    def measure_network(name: str) -> Measurement:
        host.run_command(name, EPIPOLE, "models", "init", "release", "--output", weights)
        return report_mitracker_rate(
            1000 / measure_step_ms(name, host, "release", precision), precision
        )

    def measure_sessions(name: str, server: Server, session_count: int) -> Measurement:
        frame_count = max(10, round(seconds * TARGET_MITRACKER_STEPS_PER_S / session_count))
        flags = ["--frames", frame_count] if host.on_gpu else ["--frames", 1, "--warm-up", 1]
        run = server.run_bench(
            name, "--video", "h264", "--no-latency", "--sessions", session_count, *flags
        )
        detail = f"{run.figures['looked_at_views']:.1f} views; {run.describe_server()}"
        return report_mitracker_rate(run.figures["steps_a_second"], detail)

    host.record_check("MITracker release, the network alone", measure_network)
    flags = ("--model", weights, "--precision", precision)
    with run_server(host, "serve MITracker", *flags) as server:
        for count in session_counts if server else ():
            name = f"MITracker release, {count} sessions through gRPC"
            host.record_check(name, measure_sessions, server, count)
