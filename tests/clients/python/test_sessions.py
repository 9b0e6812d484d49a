import asyncio
import csv
import dataclasses
import gc
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import epipole
import numpy as np
import pytest
from grpc import StatusCode
from support import PROGRAM, run, wait_until


@pytest.fixture
def client(server):
    return epipole.Client(server.address)


def test_tracks_target(scene, baseline):
    assert [result.frame for result in baseline] == list(range(12))
    assert scene.compute_mean_iou(baseline) > 0.7
    last = baseline[-1]
    target = last.targets[scene.target]
    assert target.status is epipole.Status.TRACKED
    assert all(view.visible for view in target.views.values())
    with (scene.directory / "labels3d.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["target"] == scene.target]
    assert target.world.position == pytest.approx([float(rows[-1][k]) for k in "xyz"], abs=0.15)
    assert last.time_s == pytest.approx(11 / scene.rig.fps, abs=1e-5)
    assert 0 < last.cameras["cam1"].health.reprojection_error_px < 20
    assert last.cameras["cam1"].health.left_out is False
    assert last.durable is None
    assert pickle.loads(pickle.dumps(last)) == last


@pytest.mark.parametrize("regions", [False, True])
def test_results_match_the_cli(scene, server, tmp_path, regions):
    (tmp_path / "cameras.json").write_bytes((scene.directory / "cameras.json").read_bytes())
    for number, frames in enumerate(scene.frames):
        for camera, image in frames.items():
            (tmp_path / camera).mkdir(exist_ok=True)
            cv2.imwrite(tmp_path / camera / f"{number}.bmp", image)
    flags = ["--init", scene.directory / "init.json", "--output", tmp_path / "out.jsonl"]
    run(PROGRAM, "track", tmp_path, "--server", server.address, *flags, *["--regions"] * regions)
    timed = [epipole.FrameSet(f, time_s=n / scene.rig.fps) for n, f in enumerate(scene.frames)]
    results = scene.track(server.address, timed, regions=regions)
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    for line, result in zip(lines, results, strict=True):
        for view in json.loads(line)["targets"][0]["views"]:
            expected = result.targets[scene.target].views[view["camera"]]
            assert (view["box"], view["score"]) == (expected.box._asdict(), expected.score)


def test_buffers_can_be_reused_while_frames_are_in_flight(scene, client, baseline):
    def reuse_buffers():
        buffers = {camera: image.copy() for camera, image in scene.frames[0].items()}
        for frames in scene.frames:
            for camera, buffer in buffers.items():
                buffer[:] = frames[camera]
            yield buffers

    with scene.open_session(client) as session:
        assert list(session.track_all(reuse_buffers())) == baseline


def test_one_thread_sends_while_another_receives(scene, client, baseline):
    with ThreadPoolExecutor() as pool, scene.open_session(client) as session:
        received = pool.submit(lambda: list(iter(session.receive, None)))
        assert [session.send(frames) for frames in scene.frames[:6]] == list(range(6))
    assert received.result() == baseline[:6]
    with pytest.raises(epipole.Error, match="closed"):
        session.send(scene.frames[6])


def test_asyncio_matches_baseline_and_supports_cancellation(scene, server, baseline):
    async def generate_frames():
        for frames in scene.frames[1:6]:
            yield frames

    async def main():
        client = epipole.AsyncClient(server.address)
        async with await client.open(scene.rig) as session:
            with pytest.raises(asyncio.TimeoutError):  # Requires an unblocked event loop.
                await asyncio.wait_for(session.receive(), 0.05)
            session.add(scene.target, scene.boxes)
            results = [await session.track(scene.frames[0])]
            results += [result async for result in session.track_all(generate_frames())]
            details = await client.get_session(session.info.session_id)
            assert details.latest_result == results[-1]
        assert await session.receive() is None
        return results

    assert asyncio.run(main()) == baseline[:6]


def test_pixel_formats_give_equivalent_results(scene, server, baseline):
    def track_with(convert, **options):
        frames = [{k: convert(v) for k, v in frames.items()} for frames in scene.frames[:3]]
        return scene.track(server.address, frames, **options)

    def to_grey(image):
        return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)

    assert track_with(lambda image: image[..., ::-1], rgb=True) == baseline[:3]
    assert track_with(np.asfortranarray) == baseline[:3]
    assert track_with(lambda image: cv2.imencode(".png", image)[1].tobytes()) == baseline[:3]
    assert track_with(to_grey) == track_with(lambda image: np.dstack([to_grey(image)] * 3))
    jpeg = track_with(np.copy, jpeg_quality=90)
    assert jpeg != baseline[:3] and scene.compute_mean_iou(jpeg) > 0.7
    assert track_with(lambda image: image[..., ::-1], rgb=True, jpeg_quality=90) == jpeg
    assert scene.compute_mean_iou(track_with(to_grey, jpeg_quality=90)) > 0.6
    encoded = track_with(lambda image: cv2.imencode(".jpg", image)[1].tobytes())
    assert scene.compute_mean_iou(encoded) > 0.7


def test_applies_target_and_rig_changes(scene, client):
    with scene.open_session(client) as session:
        session.track(scene.frames[0])
        session.add("corner", {"cam1": np.array([20, 30, 40, 50], np.int32)})
        assert list(session.track(scene.frames[1]).targets) == [scene.target, "corner"]
        session.correct("corner", {"cam1": (500, 200, 60, 60)})
        moved = session.track(scene.frames[2]).targets["corner"]
        assert moved.views["cam1"].box == (500, 200, 60, 60)
        session.remove("corner")
        skewed = epipole.FrameSet(scene.frames[3], {"cam1": 100.0, "cam2": 100.02}, number=7)
        result = session.track(skewed)
        assert (list(result.targets), result.frame) == ([scene.target], 7)
        assert result.cameras["cam1"].skew_s == pytest.approx(-0.02)
        result = session.track({**scene.frames[4], "cam2": None})
        assert (result.frame, result.cameras["cam2"].skew_s) == (8, None)
        session.set_rig(scene.rig)
        session.set_rig(epipole.Rig([epipole.Camera("cam1")]))
        assert list(session.track({"cam1": scene.frames[5]["cam1"]}).cameras) == ["cam1"]


def test_invalid_frames_raise_and_session_continues(scene, client, baseline):
    image = scene.frames[0]["cam1"]
    with scene.open_session(client) as session:
        for frame, message in [
            (image / 255, "'cam1'.*float64; expected uint8"),
            (image.transpose(2, 0, 1), r"shape \(3, 360, 640\)"),
            (image[:0], "shape"),
            (b"GIF89a", "neither a JPEG nor a PNG"),
            ("cam1.jpg", "is a str"),
            (epipole.Detections([[1, 2, 3]]), "x, y, width and height"),
            (epipole.Detections([[1, 2, 3, 4]], [1, 1]), "1 boxes have 2 scores"),
        ]:
            with pytest.raises((ValueError, TypeError), match=message):
                session.track({"cam1": frame})
        assert session.track(scene.frames[0]) == baseline[0]
        with pytest.raises(epipole.Rejected, match="640x100") as rejection:
            session.track({"cam1": image[:100]})
        assert pickle.loads(pickle.dumps(rejection.value)).frame == 1
        assert session.track(epipole.FrameSet(scene.frames[1], number=1)) == baseline[1]
        session.send(scene.frames[2])
        with pytest.raises(epipole.Error, match="earlier frames first"):
            session.track(scene.frames[3])
    assert session.receive() == baseline[2]
    with pytest.raises(epipole.Error, match="no-such-model") as failure:
        client.open(scene.rig, model="no-such-model")
    assert failure.value.code is StatusCode.INVALID_ARGUMENT


def test_live_session_responds_to_every_frame_and_skips_no_change(scene, client):
    with scene.open_session(client, live=True) as session:
        for number in range(100):
            if number == 50:
                session.remove(scene.target)
            session.send(scene.frames[0])
    responses = list(iter(session.receive, None))
    assert [response.frame for response in responses] == list(range(100))
    assert any(isinstance(response, epipole.Skipped) for response in responses)
    assert [list(responses[n].targets) for n in (0, 50, 99)] == [[scene.target], [], []]


def test_tracks_people_from_detections(client):
    def make_camera(name, position, right, forward):
        rotation = np.array([right, [0, 0, -1], forward])
        intrinsics = [[800, 0, 640], [0, 800, 360], [0, 0, 1]]
        calibration = epipole.Calibration(intrinsics, rotation, -rotation @ position)
        return epipole.Camera(name, 1280, 720, calibration)

    def project_person(lateral, depth):
        scale = 800 / depth
        return [640 + scale * (lateral - 0.25), 360 + scale * 1.25, scale * 0.5, scale * 1.75]

    south = make_camera("south", [0, -10, 3], [1, 0, 0], [0, 1, 0])
    west = make_camera("west", [-10, 0, 3], [0, -1, 0], [1, 0, 0])
    positions = [(-2, 1), (1, 2)]
    frames = {
        "south": epipole.Detections([project_person(x, y + 10) for x, y in positions], [0.9, 0.8]),
        "west": epipole.Detections(np.float32([project_person(-y, x + 10) for x, y in positions])),
    }
    rig = epipole.Rig([south, west], fps=10, floor=True)
    with pytest.raises(epipole.Error, match="max_track_age_s is 0"):
        client.open(rig, people=True, model="detections", max_track_age_s=0)
    with client.open(rig, people=True, model="detections", area=(-4, -3, 4, 3)) as session:
        assert session.info.area == (-4, -3, 4, 3)
        *_, result = session.track_all([frames] * 10)
        predicted = sorted(person.world.ground for person in result.targets.values())
        assert np.allclose(predicted, positions, atol=0.3)
        result = session.track({"south": epipole.Detections([])})
        assert (result.cameras["south"].skew_s, result.cameras["west"].skew_s) == (0, None)
        with pytest.raises(epipole.Rejected, match=r"\[1, 2, 30, 40\] has the score 7"):
            session.track({"south": epipole.Detections([[1, 2, 30, 40]], [7])})


def test_sessions_are_listed_inspected_copied_and_deleted(scene, client, baseline):
    assert ("sam2", False) in [(model.name, model.people) for model in client.list_models()]
    session = scene.open_session(client)
    session.track(scene.frames[0])
    session_id = session.info.session_id
    details = client.get_session(session_id)
    assert (details.info.targets, details.latest_result) == ([scene.target], baseline[0])
    for expected, actual in zip(scene.rig.cameras, details.rig.cameras, strict=True):
        assert dataclasses.replace(actual, calibration=expected.calibration) == expected
        assert actual.calibration.R == pytest.approx(expected.calibration.R)
    assert details.info in client.list_sessions().sessions
    with client.resume(session.snapshot()) as copy:
        assert copy.info.session_id != session_id
        assert copy.track(scene.frames[1]) == baseline[1]
    client.delete_session(session_id)
    with pytest.raises(epipole.Error) as failure:
        session.receive()
    assert failure.value.code is StatusCode.ABORTED
    with pytest.raises(epipole.Error) as failure:
        client.get_session(session_id)
    assert failure.value.code is StatusCode.NOT_FOUND


def test_garbage_collected_session_ends(scene, client):
    session_id = client.open(scene.rig).info.session_id
    gc.collect()
    wait_until(lambda: session_id not in [s.session_id for s in client.list_sessions().sessions])


def test_error_names_unopened_capture(tmp_path):
    with pytest.raises(ValueError, match="'door': its capture is not open"):
        next(epipole.read_captures({"door": cv2.VideoCapture(tmp_path / "missing.mp4")}))
