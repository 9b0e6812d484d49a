"""Helpers that run the program, a synchronous gRPC client and the dashboard's HTTP API."""

import csv
import json
import os
import queue
import re
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import grpc
import numpy as np

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = os.environ.get("EPIPOLE_PROGRAM", str(ROOT / "build/release/epipole"))
TIMEOUT_S = 90
TOKENS = {"lab": "the-token-of-the-lab", "shop": "the-token-of-the-shop"}

sys.path.insert(0, str(ROOT / "proto"))
api, services = grpc.protos_and_services("epipole/v1/service.proto")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {TIMEOUT_S} s"
        time.sleep(0.05)
    return value


def compute_iou(a, b):
    sides = [min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i]) for i in (0, 1)]
    intersection = max(sides[0], 0) * max(sides[1], 0)
    return intersection / (a[2] * a[3] + b[2] * b[3] - intersection)


def read_csv(path):
    with open(path) as file:
        return list(csv.DictReader(file))


def parse_box(row):
    return [float(row[key]) for key in "xywh"]


def box_to_proto(box):
    return dict(zip(("x", "y", "width", "height"), box, strict=True))


def get_result_box(result, target, view=0):
    box = next(item for item in result.targets if item.id == target).views[view].box
    return [box.x, box.y, box.width, box.height]


def write_tenants(directory, tokens=TOKENS, **quotas):
    path = directory / "tenants.json"
    tenants = [{"name": name, "tokens": [token], **quotas} for name, token in tokens.items()]
    path.write_text(json.dumps({"tenants": tenants}))
    return path


class Process:
    def __init__(self, log, *arguments):
        self.log = log
        with open(log, "w") as file:
            self.process = subprocess.Popen([PROGRAM, *map(str, arguments)], stderr=file)

    def wait_for_output(self, pattern):
        def search_log():
            is_running = self.process.poll() is None
            match = re.search(pattern, self.log.read_text())
            assert match or is_running, self.log.read_text()
            return match

        return wait_until(search_log)

    def wait(self):
        return self.process.wait(TIMEOUT_S)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Server(Process):
    def __init__(self, log, *flags):
        ports = [arg for flag in ("--listen", "--admin", "--ui") for arg in (flag, "127.0.0.1:0")]
        super().__init__(log, "serve", "--model", "sam2", "--threads", 1, *ports, *flags)
        line = json.loads(self.wait_for_output(r'.*"serving".*\n')[0])
        self.listen, self.admin, self.ui = line["listen"], line["admin"], line["ui"]
        self.url = f"http{'s' if '--tls-cert' in flags else ''}://{self.ui}/"

    def get_metric(self, name):
        text = fetch(f"http://{self.admin}/metrics")[1].decode()
        return float(re.search(rf"^epipole_{name} (.*)", text, re.MULTILINE)[1])


def fetch(url, headers=None, body=None, tls=None):
    """Returns the HTTP status, the body and the headers."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    request = urllib.request.Request(url, body, headers or {})
    try:
        response = urllib.request.build_opener(*handlers).open(request, timeout=TIMEOUT_S)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read(), response.headers


class Viewer:
    """Calls the dashboard's HTTP API without a browser."""

    def __init__(self, url, session, token=None, name="viewer"):
        self.url, self.query = url, {"session": session, "viewer": name, "width": 640}
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    @classmethod
    def for_first_session(cls, url, token=None):
        viewer = cls(url, "", token)
        sessions = wait_until(lambda: json.loads(viewer.call("sessions")[1])["sessions"])
        return cls(url, sessions[0]["id"], token)

    def call(self, name, body=None, **query):
        url = f"{self.url}api/{name}?{urllib.parse.urlencode(self.query | query)}"
        headers = self.headers | {"Content-Type": "application/json"}
        return fetch(url, headers, body and json.dumps(body).encode())[:2]

    def get_preview(self, **query):
        """Returns the session's status merged with its latest preview."""
        code, body = self.call("view", **query)
        assert code == 200, body
        status, preview = body.split(b"\n", 2)[:2]
        return json.loads(status) | json.loads(preview)

    def wait_for_frame(self, frame, **query):
        def poll():
            preview = self.get_preview(**query)
            return preview["has_frames"] and preview["frame"] >= frame and preview

        return wait_until(poll)

    def post_edit(self, **edit):
        code, body = self.call("edit", edit)
        return json.loads(body)["target"] if code == 200 else (code, body.decode())


class Stream:
    def __init__(self, server, token=None, **first_request):
        self.channel = grpc.insecure_channel(server.listen, [("grpc.enable_http_proxy", 0)])
        self.requests = queue.Queue()
        self.responses = services.TrackerServiceStub(self.channel).Track(
            iter(self.requests.get, None),
            metadata=[("authorization", f"Bearer {token}")] if token else [],
        )
        self.id = self.send_request(**first_request).opened.session_id

    def send_request(self, **request):
        self.requests.put(api.TrackRequest(**request))
        return next(response for response in self.responses if not response.HasField("heartbeat"))

    def track(self, frames, **changes):
        response = self.send_request(frames=frames | changes)
        assert response.HasField("result"), response
        return response.result

    def close(self):
        self.requests.put(None)
        self.channel.close()


class DistractorClip:
    """Two identical squares that move right, one behind the other, in uncalibrated cameras."""

    WIDTH, HEIGHT, SIDE = 480, 270, 36

    def __init__(self, cameras=("left",)):
        self.cameras = cameras
        self.open_request = {"rig": {"cameras": [{"id": camera} for camera in cameras]}}

    def get_box(self, number, index=0):
        return [140 + 5 * number - 100 * index, 110, self.SIDE, self.SIDE]

    def make_targets(self, target):
        return [{"id": target, "boxes": {self.cameras[0]: box_to_proto(self.get_box(0))}}]

    def make_frame_set(self, number, region=None, occluded=False):
        noise = np.random.default_rng(1).integers(90, 110, (self.HEIGHT, self.WIDTH, 1))
        pixels = noise.astype(np.uint8).repeat(3, axis=2)
        for index in () if occluded else (0, 1):
            x, y, side, _ = self.get_box(number, index)
            pixels[y : y + side, x : x + side] = (220, 30, 30)
        x, y, width, height = region or (0, 0, self.WIDTH, self.HEIGHT)
        data = pixels[y : y + height, x : x + width].tobytes()
        frame = {
            "raw": {"width": width, "height": height, "format": "PIXEL_FORMAT_RGB", "data": data}
        }
        if region:
            frame["region"] = {"x": x, "y": y}
        return {"number": number, "frames": [frame | {"camera": id} for id in self.cameras]}


class RenderedScene:
    """A scene of `epipole synth`, without its initial boxes."""

    def __init__(self, directory, *flags):
        command = [PROGRAM, "synth", directory, "--images", *map(str, flags)]
        subprocess.run(command, check=True, capture_output=True)
        (directory / "init.json").unlink(missing_ok=True)
        self.directory = directory
        self.labels = [row for row in read_csv(directory / "labels.csv") if row["visible"] == "1"]
        cameras = json.loads((directory / "cameras.json").read_text())["cameras"]
        self.cameras = [camera["id"] for camera in cameras]
        self.size = cameras[0]["width"], cameras[0]["height"]
        self.rig = {"floor": True, "cameras": [self._camera_to_proto(camera) for camera in cameras]}

    @staticmethod
    def _camera_to_proto(camera):
        names = {"intrinsics": "K", "distortion": "dist", "rotation": "R", "translation": "t"}
        calibration = {name: np.ravel(camera.get(key, [])).tolist() for name, key in names.items()}
        return {key: camera[key] for key in ("id", "width", "height")} | {
            "calibration": calibration
        }

    def get_boxes(self, number, camera):
        rows = [
            row for row in self.labels if (row["frame"], row["camera"]) == (str(number), camera)
        ]
        return {row["target"]: parse_box(row) for row in rows}

    def get_first_box(self, camera):
        """Returns the first target's id and its box in frame 0."""
        return next(iter(self.get_boxes(0, camera).items()))

    def make_frame_set(self, number, detections=()):
        """The cameras in `detections` send ground-truth boxes instead of images."""
        frames = []
        for camera in self.cameras:
            if camera in detections:
                boxes = self.get_boxes(number, camera).values()
                people = [{"box": box_to_proto(box)} for box in boxes]
                frames.append({"camera": camera, "detections": {"people": people}})
            else:
                image = sorted((self.directory / camera).iterdir())[number]
                frames.append({"camera": camera, "jpeg": image.read_bytes()})
        return {"number": number, "frames": frames}
