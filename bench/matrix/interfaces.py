"""Benchmarks one clip of a scene through each client interface."""

import asyncio
import itertools
import json
import resource
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import av
import cv2
import epipole
import grpc
import numpy as np
from epipole._rig import rig_to_proto
from epipole.v1 import frames_pb2, rig_pb2, service_pb2
from serving import Metrics

CLIP_FRAMES = 24  # The same as `epipole bench`.
JPEG_QUALITY = 90
IN_FLIGHT = 4
FRAME_FLAGS = {
    "raw": [],
    "JPEG": ["--jpeg", str(JPEG_QUALITY)],
    "raw regions": ["--regions"],
    "JPEG regions": ["--jpeg", str(JPEG_QUALITY), "--regions"],
    "H.264": ["--video", "copy", "--warm-up", "0"],
}


def run(*command: object) -> str:
    arguments = [str(word) for word in command]
    completed = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if completed.returncode != 0:
        raise SystemExit(f"{' '.join(arguments)}\n{completed.stderr}")
    return completed.stdout


def time_bench(program: Path, *flags: object) -> Metrics:
    metrics: Metrics = json.loads(run(program, "bench", "--json", *flags))
    return metrics


def time_command(steps: int, *command: object) -> Metrics:
    """Returns the wall and CPU time of `command`, including its start-up."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    run(*command)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"seconds": seconds, "steps_a_second": steps / seconds, "cpu_ms": 1000 * cpu_s / steps}


class Clip:
    """Images played forwards and backwards, or the scene's own video packets played once. Full
    JPEGs are encoded in advance, as by a camera."""

    def __init__(self, scene: Path, kind: str, steps: int) -> None:
        self.rig = epipole.load_rig(scene / "cameras.json")
        self.boxes: dict[str, Sequence[float]]
        self.boxes = json.loads((scene / "init.json").read_text())["targets"][0]["boxes"]
        self.steps = steps
        self.regions = "regions" in kind
        self.jpeg_quality = JPEG_QUALITY if kind == "JPEG regions" else None
        self.frames: list[epipole.Frames] = []
        self.videos: list[epipole.FrameSet] = []
        if kind == "H.264":
            with ExitStack() as stack:
                containers = {
                    c.id: stack.enter_context(av.open(scene / f"{c.id}.mp4"))
                    for c in self.rig.cameras
                }
                self.videos += itertools.islice(epipole.read_videos(containers), steps)
            return
        captures = {c.id: cv2.VideoCapture(str(scene / f"{c.id}.mp4")) for c in self.rig.cameras}
        quality = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
        self.frames += [
            {
                camera: cv2.imencode(".jpg", image, quality)[1].tobytes()
                if kind == "JPEG"
                else image
                for camera, image in images.items()
            }
            for images in itertools.islice(epipole.read_captures(captures), CLIP_FRAMES)
        ]

    def get_indices(self) -> Iterator[int]:
        forwards = list(range(len(self.frames)))
        return itertools.islice(itertools.cycle(forwards + forwards[-2:0:-1]), self.steps)

    def get_frames(self) -> Iterator[epipole.Frames | epipole.FrameSet]:
        if self.videos:
            return iter(self.videos)
        return (self.frames[index] for index in self.get_indices())


class Stopwatch:
    def __init__(self) -> None:
        self._start, self._start_cpu = time.perf_counter(), time.process_time()

    def get_throughput(self, steps: int) -> Metrics:
        return {
            "steps_a_second": steps / (time.perf_counter() - self._start),
            "cpu_ms": 1000 * (time.process_time() - self._start_cpu) / steps,
        }


def compute_latencies(response_times: Sequence[float]) -> Metrics:
    p50, p99 = np.percentile(1000 * np.diff(response_times), [50, 99], method="lower")
    return {"latency_p50_ms": float(p50), "latency_p99_ms": float(p99)}


def time_python(address: str, clip: Clip) -> Metrics:
    def open_session() -> epipole.Session:
        client = epipole.Client(address)
        session = client.open(clip.rig, regions=clip.regions, jpeg_quality=clip.jpeg_quality)
        session.add("target", clip.boxes)
        return session

    stopwatch = Stopwatch()
    with open_session() as session:
        metrics = stopwatch.get_throughput(sum(1 for _ in session.track_all(clip.get_frames())))
    with open_session() as session:
        response_times = [time.perf_counter() for _ in map(session.track, clip.get_frames())]
    return metrics | compute_latencies(response_times)


def time_asyncio(address: str, clip: Clip) -> Metrics:
    async def track() -> int:
        client = epipole.AsyncClient(address)
        open_request = client.open(clip.rig, regions=clip.regions, jpeg_quality=clip.jpeg_quality)
        async with await open_request as session:
            session.add("target", clip.boxes)
            return sum([1 async for _ in session.track_all(clip.get_frames())])

    return Stopwatch().get_throughput(asyncio.run(track()))


def make_frame(camera: str, image: object) -> frames_pb2.Frame:
    if isinstance(image, bytes):
        return frames_pb2.Frame(camera=camera, jpeg=image)
    pixels = np.asarray(image)
    raw = frames_pb2.RawImage(width=pixels.shape[1], height=pixels.shape[0], data=pixels.tobytes())
    raw.format = frames_pb2.PIXEL_FORMAT_BGR
    return frames_pb2.Frame(camera=camera, raw=raw)


def time_grpc(address: str, clip: Clip) -> Metrics:
    """Uses only the generated gRPC messages, so there is no failover and there are no regions."""
    open_request = service_pb2.OpenSession(rig=rig_to_proto(clip.rig))
    boxes = {k: rig_pb2.Box(x=x, y=y, width=w, height=h) for k, (x, y, w, h) in clip.boxes.items()}
    messages = [
        service_pb2.TrackRequest(
            frames=frames_pb2.FrameSet(frames=itertools.starmap(make_frame, frames.items()))
        )
        for frames in clip.frames
    ]

    def generate_requests(window: threading.Semaphore) -> Iterator[bytes]:
        window.acquire()
        yield service_pb2.TrackRequest(open=open_request).SerializeToString()
        for number, index in enumerate(clip.get_indices()):
            window.acquire()
            frames = messages[index].frames
            frames.number = number
            frames.ClearField("add")
            if number == 0:
                frames.add.add(id="target", boxes=boxes)
            yield messages[index].SerializeToString()

    def run_stream(in_flight: int) -> list[float]:
        window = threading.Semaphore(in_flight)
        response_times = []
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            track: grpc.StreamStreamMultiCallable[bytes, bytes]
            track = channel.stream_stream("/epipole.v1.TrackerService/Track")
            for response in track(generate_requests(window)):
                window.release()
                if service_pb2.TrackResponse.FromString(response).HasField("result"):
                    response_times.append(time.perf_counter())
        return response_times

    return Stopwatch().get_throughput(len(run_stream(IN_FLIGHT))) | compute_latencies(run_stream(1))
