import contextlib
import socket
import threading

import cv2
import epipole
import pytest


@contextlib.contextmanager
def start_counting_proxy(address):
    """Forwards one connection. Yields the proxy's address and the sizes of the client's writes."""
    host, port = address.split(":")
    sizes = []

    def forward(source, sink, sizes):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                sizes.append(len(data))
                sink.sendall(data)

    def serve():
        with listener.accept()[0] as client, socket.create_connection((host, port)) as upstream:
            threading.Thread(target=forward, args=(upstream, client, []), daemon=True).start()
            forward(client, upstream, sizes)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", sizes


@pytest.mark.parametrize("quality", [None, 90])
def test_regions_send_a_fifth_of_the_bytes_for_100_px_in_1080p(scene, server, quality):
    x, y, width, height = scene.boxes["cam1"]
    scale = 100 / (width * height) ** 0.5
    box = (900, 500, scale * width, scale * height)
    shift = (box[0] - scale * x, box[1] - scale * y)
    warp = cv2.getRotationMatrix2D((0, 0), 0, scale) + [[0, 0, shift[0]], [0, 0, shift[1]]]
    images = [
        cv2.warpAffine(frames["cam1"], warp, (1920, 1080), borderMode=cv2.BORDER_REFLECT)
        for frames in scene.frames
    ]

    def track(regions):
        with start_counting_proxy(server.address) as (address, sizes):
            client = epipole.Client(address, stall_timeout_s=60)
            rig = epipole.Rig([epipole.Camera("cam1")])
            with client.open(rig, regions=regions, jpeg_quality=quality) as session:
                session.add("target", {"cam1": box})
                results = [session.track({"cam1": image}) for image in images[:3]]
                sizes.clear()  # The first three frame sets always have full images.
                results += session.track_all({"cam1": image} for image in images[3:])
        return [result.targets["target"].views["cam1"] for result in results], sum(sizes)

    (full, full_bytes), (cropped, region_bytes) = track(False), track(True)
    assert 5 * region_bytes < full_bytes
    assert all(view.visible for view in cropped)
    assert [view.box for view in cropped] == [pytest.approx(view.box, abs=2) for view in full]


def test_target_changes_and_size_mismatches_send_full_images(scene, server):
    with scene.open_session(epipole.Client(server.address), regions=True) as session:
        *_, result = session.track_all(scene.frames[:5])
        hint = result.cameras["cam1"].region_hint
        distant_box = (5 if hint.x > 100 else 595, 5, 40, 40)
        assert not hint.x <= distant_box[0] <= hint.x + hint.width
        session.add("far", {"cam1": distant_box})
        for result in session.track_all([scene.frames[4]] * 4):
            assert result.targets["far"].views["cam1"].visible
        for _ in range(6):
            with pytest.raises(epipole.Rejected, match="1280x720"):
                session.track({"cam1": cv2.resize(scene.frames[5]["cam1"], (1280, 720))})
