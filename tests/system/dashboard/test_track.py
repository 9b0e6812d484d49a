"""`epipole track --ui`."""

import contextlib
import http.server
import signal
import subprocess
import threading
import time
from pathlib import Path

from harness import Viewer, compute_iou, fetch, parse_box, read_csv, wait_until

URL_PATTERN = r"the dashboard is at (http://\S+)"


def test_waits_on_first_frame_for_initial_box(page, start, objects, tmp_path):
    output, video = tmp_path / "tracks.csv", tmp_path / "tracks.mp4"
    track = start(
        "track", "--ui", objects.directory, "--threads", 1, "--output", output, "--render", video
    )
    page.driver.get(track.wait_for_output(URL_PATTERN)[1])
    wait_until(lambda: page.get_texts("canvas.drawable"))
    assert page.get_texts("#frame") == ["Frame 0"]
    assert not output.exists()
    name, box = objects.get_first_box(objects.cameras[1])
    page.drag(1, objects.size, box)
    assert track.wait() == 0
    wait_until(lambda: page.get_texts("#banner"))

    rows = {(int(row["frame"]), row["camera"]): row for row in read_csv(output)}
    assert {row["target"] for row in rows.values()} == {"drawn1"}
    assert compute_iou(parse_box(rows[0, objects.cameras[1]]), box) > 0.85
    for camera in objects.cameras:
        assert compute_iou(parse_box(rows[23, camera]), objects.get_boxes(23, camera)[name]) > 0.5
    command = ["ffmpeg", "-i", video, "-f", "rawvideo", "-pix_fmt", "gray", "-s", "1x1", "-"]
    assert len(subprocess.run(command, capture_output=True, check=True).stdout) == 24


def test_accepts_several_boxes_before_start(page, start, objects, tmp_path):
    output = tmp_path / "tracks.csv"
    track = start(
        "track", objects.directory, "--ui", "127.0.0.1:0", "--threads", 1, "--output", output
    )
    page.driver.get(track.wait_for_output(URL_PATTERN)[1])
    wait_until(lambda: page.get_texts("canvas.drawable"))
    page.find("#pause").click()
    for drawn, box in enumerate(objects.get_boxes(0, objects.cameras[0]).values(), 1):
        page.drag(0, objects.size, box)
        page.wait_for_text("#targets b", f"drawn{drawn}")
    page.find("#targets input").click()
    page.drag(1, objects.size, [10, 10, 40, 40])
    page.drag(1, objects.size, box := objects.get_first_box(objects.cameras[1])[1])
    page.wait_for_text("#hint", "correct")
    assert page.get_texts("#pause") == ["Start"]
    assert not output.exists()
    page.find("#pause").click()
    assert track.wait() == 0
    first = {(row["target"], row["camera"]): row for row in read_csv(output) if row["frame"] == "0"}
    assert {target for target, _ in first} == {"drawn1", "drawn2"}
    assert compute_iou(parse_box(first["drawn1", objects.cameras[1]]), box) > 0.85


def serve_mjpeg(jpeg, cleanup):
    """Serves `jpeg` as an MJPEG stream at 10 frames per second, and returns the URL."""

    class MjpegHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
            self.end_headers()
            header = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            with contextlib.suppress(OSError):
                while True:
                    self.wfile.write(header.encode() + jpeg + b"\r\n")
                    time.sleep(0.1)

    camera = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), MjpegHandler))
    threading.Thread(target=camera.serve_forever, daemon=True).start()
    cleanup.callback(camera.shutdown)
    return f"http://127.0.0.1:{camera.server_port}/video"


def test_previews_live_camera_until_box_is_drawn(page, start, objects, tmp_path, cleanup):
    output = tmp_path / "tracks.csv"
    url = serve_mjpeg(objects.make_frame_set(0)["frames"][0]["jpeg"], cleanup)
    track = start("track", "--ui", f"door={url}", "--threads", 1, "--output", output)
    page.driver.get(track.wait_for_output(URL_PATTERN)[1])
    wait_until(lambda: page.get_texts("canvas.drawable"))
    before = page.get_texts("#frame")
    wait_until(lambda: page.get_texts("#frame") != before)
    assert not output.exists()

    page.find("#pause").click()
    page.wait_for_text("#details", "frozen")
    frozen = int(page.get_texts("#frame")[0].split()[1])
    box = objects.get_first_box(objects.cameras[0])[1]
    page.drag(0, objects.size, box)
    track.wait_for_output("'drawn1' was added")
    assert page.get_texts("#frame") == [f"Frame {frozen}"]
    page.find("#pause").click()
    page.wait_for_text("#targets .state", "Seen by 1 of 1")
    track.process.send_signal(signal.SIGINT)
    assert track.wait() == 0
    first = read_csv(output)[0]
    assert int(first["frame"]) > frozen
    assert compute_iou(parse_box(first), box) > 0.7


def test_interrupt_while_waiting_keeps_existing_output(page, start, objects, tmp_path):
    output = tmp_path / "tracks.csv"
    output.write_text("earlier")
    track = start("track", objects.directory, "--threads", 1, "--output", output, "--ui")
    page.driver.get(track.wait_for_output(URL_PATTERN)[1])
    wait_until(lambda: page.get_texts("canvas.drawable"))
    track.process.send_signal(signal.SIGINT)
    assert track.wait() == 1
    track.wait_for_output("before a box was drawn")
    assert output.read_text() == "earlier"


def get_listening_ports(pid):
    descriptors = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            descriptors.add(str(path.readlink()))
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    listening = [row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in descriptors]
    return [int(row[1].split(":")[1], 16) for row in listening]


def test_every_route_requires_printed_link(page, start, objects, tmp_path):
    track, other = (
        start("track", objects.directory, "--ui", "--threads", 1, "--output", tmp_path / name)
        for name in ("a.csv", "b.csv")
    )
    pattern = r"((http://127.0.0.1:(\d+))/([0-9a-f]{32})/)"
    link, origin, port, token = track.wait_for_output(pattern).groups()
    other_token = other.wait_for_output(pattern)[4]
    session = Viewer.for_first_session(link).query["session"]
    query = f"?session={session}&viewer=a"
    routes = ["", "app.js", "icon.svg", "api/sessions", f"api/view{query}"]
    for prefix in ("/", f"/{other_token}/", f"/{token[:-1]}/", f"/{token}0/"):
        assert [fetch(origin + prefix + route)[0] for route in routes] == [403] * len(routes)
        assert Viewer(origin + prefix, session).post_edit(action="remove", target="a")[0] == 403
    for route in routes:
        status, body, headers = fetch(link + route)
        assert (status, headers["Referrer-Policy"]) == (200, "no-referrer")
        assert token.encode() not in body and "Set-Cookie" not in headers
    assert track.log.read_text().count(token) == 1
    assert get_listening_ports(track.process.pid) == [int(port)]

    page.driver.get(origin)
    page.wait_for_text("body", "open the complete link")
    page.driver.get(link)
    wait_until(lambda: page.get_texts("canvas.drawable"))
    page.driver.refresh()
    wait_until(lambda: page.get_texts("canvas.drawable"))


def test_demo_listens_on_no_port(start, tmp_path):
    demo = start("demo", "--folder", tmp_path / "demo", "--threads", 1)
    demo.wait_for_output("Following")
    assert get_listening_ports(demo.process.pid) == []


def test_rejects_ui_with_remote_server(start, objects, server):
    track = start("track", objects.directory, "--ui", "--server", server.listen)
    assert track.wait() == 2
    track.wait_for_output("give --ui to `epipole serve`")
