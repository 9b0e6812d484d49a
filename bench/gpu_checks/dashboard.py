"""Checks the dashboard through its HTTP API."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gpu_checks.host import EPIPOLE, CheckError
from gpu_checks.server import Server, send_request

JPEG_SIGNATURE = b"\xff\xd8\xff"


def poll_previews(server: Server, client: Future[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields a live session's id and its previews with a JPEG per camera, while `client` runs."""
    api, serial = f"http://{server.ui_address}/api", 0
    while not client.done():
        time.sleep(0.1)
        for session in json.loads(send_request(f"{api}/sessions"))["sessions"]:
            if not session["live"] or session["place"] != "here":
                continue
            query = f"session={session['id']}&viewer=check&width=640&seen={serial}"
            # The response is a status line and, for a new preview, a JSON line and the JPEGs.
            _, line, *jpegs = send_request(f"{api}/view?{query}").split(b"\n", 2)
            if line:
                preview = json.loads(line)
                serial = preview["serial"]
                if jpegs[0].count(JPEG_SIGNATURE) == len(preview["cameras"]):
                    yield session["id"], preview
    client.result()
    raise CheckError("the session ended before the expected preview")


def check_dashboard(name: str, server: Server, mode: str) -> str:
    """Requests previews of a live session and, in objects mode, adds a target to it."""
    command: list[object] = [EPIPOLE, "bench", "--server", server.address, "--jpeg", 90]
    command += ["--cameras", 2, "--size", "640x360", "--fps", 5, "--frames", 50]
    command += ["--people", 20] if mode == "people" else []
    with ThreadPoolExecutor() as pool:
        client = pool.submit(server.host.run_command, name, *command)
        previews = poll_previews(server, client)
        session_id, preview = next(each for each in previews if each[1]["tracked"] > 0)
        detail = "a preview has a JPEG for each camera"
        if mode == "objects":
            box = preview["targets"][0]["views"][0]["box"]
            edit = {"action": "add", "target": "drawn", "box": box}
            edit |= {"camera": preview["cameras"][0]["id"], "scene": preview["serial"]}
            send_request(f"http://{server.ui_address}/api/edit?session={session_id}", edit)
            while "drawn" not in (target["id"] for target in preview["targets"]):
                _, preview = next(previews)
            detail += "; a drawn box becomes a target"
        client.result()
    return detail
