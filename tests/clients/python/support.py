"""Real servers on loopback, and a scene for them."""

import csv
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

ROOT = Path(__file__).resolve().parents[3]
PACKAGE = ROOT / "clients/python"
PROGRAM = os.environ.get("EPIPOLE_PROGRAM", ROOT / "build/release/epipole")
TOKEN = "a-token-for-this-test-only"


def run(*command, **options):
    completed = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=300, check=False, **options
    )
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


def run_pip(subcommand, *arguments, python=sys.executable):
    """Runs pip offline, with the installed libraries and build tools."""
    return run(python, "-m", "pip", subcommand, "--no-index", "--no-build-isolation", *arguments)


def wait_until(predicate):
    deadline = time.monotonic() + 300
    while not (value := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def find_unused_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def create_certificate(directory, name, *flags):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", 2]
    files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    run("openssl", "req", "-x509", *key, "-subj", f"/CN={name}", *files, *flags, cwd=directory)


def issue_certificate(directory, name):
    names = ["-addext", f"subjectAltName=DNS:{name},IP:127.0.0.1"]
    leaf = ["-addext", "basicConstraints=CA:FALSE"]
    create_certificate(directory, name, "-CA", "ca.crt", "-CAkey", "ca.key", *names, *leaf)


class Daemon:
    def __init__(self, directory, ready_marker, *command):
        self.directory = directory
        descriptor, log = tempfile.mkstemp(dir=directory, suffix=".log")
        with open(descriptor, "w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=directory, stdout=output, stderr=output
            )

        def find_ready_line():
            text = Path(log).read_text()
            assert self.process.poll() is None, text
            return next((line for line in text.split("\n")[:-1] if ready_marker in line), None)

        try:
            self.ready_line = wait_until(find_ready_line)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Valkey(Daemon):
    def __init__(self, directory):
        port = find_unused_port()
        self.url = f"redis://127.0.0.1:{port}"
        flags = ["--bind", "127.0.0.1", "--port", port, "--save", ""]
        super().__init__(directory, "Ready to accept", "valkey-server", *flags)


class Server(Daemon):
    def __init__(self, directory, *flags):
        ports = ["--listen", "127.0.0.1:0", "--admin", ""]
        model = ["--model", "sam2", "--threads", 1, "--overload-latency-s", 1000]
        super().__init__(directory, '"serving"', PROGRAM, "serve", *ports, *model, *flags)
        self.address = json.loads(self.ready_line)["listen"]

    @classmethod
    def with_tls(cls, directory, *flags):
        create_certificate(directory, "ca")
        issue_certificate(directory, "tracker")
        tenant = {"name": "lab", "tokens": [TOKEN], "certificates": ["client"]}
        (directory / "tenants.json").write_text(json.dumps({"tenants": [tenant]}))
        (directory / "token.txt").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
        tls = ["--tls-cert", "tracker.crt", "--tls-key", "tracker.key"]
        return cls(directory, *tls, "--tenants", "tenants.json", *flags)


def compute_iou(a, b):
    width, height = (min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i]) for i in (0, 1))
    intersection = max(width, 0) * max(height, 0)
    return intersection / (a[2] * a[3] + b[2] * b[3] - intersection)


class Scene:
    def __init__(self, directory):
        import epipole

        self.directory = directory
        self.rig = epipole.load_rig(directory / "cameras.json")
        captures = {c.id: cv2.VideoCapture(directory / f"{c.id}.mp4") for c in self.rig.cameras}
        self.frames = list(epipole.read_captures(captures))
        target = json.loads((directory / "init.json").read_text())["targets"][0]
        self.target, self.boxes = target["id"], target["boxes"]
        with (directory / "labels.csv").open() as file:
            self.ground_truth = {
                (int(row["frame"]), row["camera"]): [float(row[key]) for key in "xywh"]
                for row in csv.DictReader(file)
                if row["target"] == self.target and row["visible"] == "1"
            }

    def open_session(self, client, **options):
        session = client.open(self.rig, **options)
        session.add(self.target, self.boxes)
        return session

    def track(self, address, frames=None, **options):
        import epipole

        with self.open_session(epipole.Client(address), **options) as session:
            return [session.track(frame_set) for frame_set in frames or self.frames]

    def compute_mean_iou(self, results):
        """Returns the mean IoU of the results with the ground truth."""
        ious = [
            compute_iou(view.box or (0, 0, 0, 0), self.ground_truth[result.frame, camera])
            for result in results
            for camera, view in result.targets[self.target].views.items()
            if (result.frame, camera) in self.ground_truth
        ]
        return sum(ious) / len(ious)
