"""Sessions that send H.264 and H.265 packets to real servers."""

import asyncio
import contextlib
import itertools

import av
import epipole
import pytest
from support import Daemon, find_unused_port
from video_support import GOP_STRUCTURES, INTRA_REFRESH, remux_video, write_video

SHORT_SNAPSHOT_INTERVAL = ("--snapshot-interval-s", 0.01)
LONG_SNAPSHOT_INTERVAL = ("--snapshot-interval-s", 900)


@pytest.fixture
def encode_scene(scene, tmp_path):
    """A function that encodes the scene, and returns the paths by camera id."""

    def encode_scene(codec, structure, extension="mp4"):
        return {
            camera: write_video(
                tmp_path / f"{camera}.{extension}",
                [frames[camera] for frames in scene.frames],
                codec,
                structure,
            )
            for camera in scene.frames[0]
        }

    return encode_scene


def read_frame_sets(paths):
    return list(epipole.read_videos({camera: av.open(path) for camera, path in paths.items()}))


def assert_tracks_target(scene, results):
    assert [result.warnings for result in results] == [[]] * len(results)
    assert scene.compute_mean_iou(results) > 0.6


@pytest.mark.parametrize(
    ("codec", "structure", "extension"),
    [
        ("h264", "open_gop", "mp4"),
        ("h264", "no_b_frames", "ts"),
        ("h264", "closed_gop", "h264"),
        ("h265", "open_gop", "mkv"),
        ("h265", "closed_gop", "ts"),
    ],
)
def test_failover_between_key_frames_equals_unbroken_session(
    scene, server, start_server, encode_scene, codec, structure, extension
):
    frame_sets = read_frame_sets(encode_scene(codec, structure, extension))
    expected = scene.track(server.address, frame_sets)
    assert len(expected) == len(scene.frames)
    assert_tracks_target(scene, expected)

    # The key frames are 0, 5 and 10. The first failure follows a checkpoint, with the key frame 5
    # sent but not displayed. The second needs a replay of frame sets. The third is a handoff.
    first, third = (start_server(*SHORT_SNAPSHOT_INTERVAL) for _ in range(2))
    second, moves, results = start_server(*LONG_SNAPSHOT_INTERVAL), [], []
    addresses = [each.address for each in (first, second, third, server)]
    with scene.open_session(epipole.Client(addresses, on_move=moves.append)) as session:
        for number, frame_set in enumerate(frame_sets):
            results.append(session.track(frame_set))
            if number in (2, 6):
                (first if number == 2 else second).kill()
            elif number == 7:
                third.process.terminate()
                assert third.process.wait() == 0
    assert results == expected
    assert len(moves) == 3 and moves[1].frames_to_replay >= 4


def test_failover_during_intra_refresh_equals_unbroken_session(
    scene, server, start_server, encode_scene
):
    frame_sets = read_frame_sets(encode_scene("h264", INTRA_REFRESH))
    key_frames = [each.frames["cam1"].packets[0].key_frame for each in frame_sets]
    assert key_frames == [number % 4 == 0 for number in range(12)]
    expected = scene.track(server.address, frame_sets)
    assert_tracks_target(scene, expected)

    # Each handoff has a checkpoint at a recovery point. The second replay starts at one too.
    servers, moves, results = {4: start_server(), 8: start_server()}, [], []
    addresses = [each.address for each in (*servers.values(), server)]
    with scene.open_session(epipole.Client(addresses, on_move=moves.append)) as session:
        for number, frame_set in enumerate(frame_sets):
            results.append(session.track(frame_set))
            if number in servers:
                servers[number].process.terminate()
                assert servers[number].process.wait() == 0
    assert results == expected
    assert len(moves) == 2


@pytest.mark.parametrize("structure", ["no_b_frames", "closed_gop"])
def test_repeated_or_decode_order_timestamps_give_same_boxes(
    scene, server, encode_scene, structure
):
    paths = encode_scene("h264", structure, "h264")
    timestamps = [n - (n == 2 and structure == "no_b_frames") for n in range(len(scene.frames))]
    remuxed = {
        camera: remux_video(path, path.with_suffix(".mkv"), timestamps)
        for camera, path in paths.items()
    }

    def track_boxes(paths):
        frame_sets = [each.frames for each in read_frame_sets(paths)[:5]]
        return [result.targets for result in scene.track(server.address, frame_sets)]

    assert track_boxes(remuxed) == track_boxes(paths)


def test_packets_of_rejected_frame_set_are_replayed(scene, server, start_server, encode_scene):
    frame_sets = read_frame_sets(encode_scene("h264", "no_b_frames"))[:5]

    def track(primary):
        addresses = [server.address] if primary is None else [primary.address, server.address]
        with scene.open_session(epipole.Client(addresses)) as session:
            results = [session.track(frame_sets[0])]
            session.remove("no such target")
            with pytest.raises(epipole.Rejected):
                session.track(frame_sets[1])
            results.append(session.track(frame_sets[2]))
            if primary:
                primary.kill()
            return results + list(session.track_all(frame_sets[3:]))

    expected = track(None)
    assert_tracks_target(scene, expected)
    assert track(start_server(*LONG_SNAPSHOT_INTERVAL)) == expected


@pytest.mark.parametrize("structure", GOP_STRUCTURES)
def test_live_session_decodes_pictures_after_skipped_ones(scene, server, encode_scene, structure):
    frame_sets = read_frame_sets(encode_scene("h265", structure))[:9]
    with scene.open_session(epipole.Client(server.address), live=True) as session:
        for frame_set in frame_sets:
            session.send(frame_set)
        responses = [session.receive() for _ in frame_sets]
    results = [response for response in responses if isinstance(response, epipole.Result)]
    assert results[-1].frame == 8
    # The server reports a picture that it could not decode in a warning.
    assert [result.warnings for result in results] == [[]] * len(results)


def test_asyncio_session_mixes_video_and_images(scene, server, encode_scene):
    videos = read_frame_sets(encode_scene("h264", "closed_gop"))[:4]
    frame_sets = [{**images, "cam1": v.frames["cam1"]} for images, v in zip(scene.frames, videos)]

    async def main():
        async with await epipole.AsyncClient(server.address).open(scene.rig) as session:
            session.add(scene.target, scene.boxes)
            return [result async for result in session.track_all(frame_sets)]

    results = asyncio.run(main())
    assert len(results) == 4
    assert_tracks_target(scene, results)


@pytest.fixture
def rtsp_urls(encode_scene, tmp_path):
    """The scene in a loop, from an RTSP server on loopback."""
    address = f"127.0.0.1:{find_unused_port()}"
    disabled = "".join(f"{protocol}: no\n" for protocol in ("rtmp", "hls", "webrtc", "srt"))
    configuration = f"rtspAddress: {address}\nrtspTransports: [tcp]\npaths: {{all_others: }}\n"
    (tmp_path / "mediamtx.yml").write_text(configuration + disabled)
    with contextlib.ExitStack() as stack:
        stack.enter_context(Daemon(tmp_path, address, "mediamtx", "mediamtx.yml"))
        urls = {}
        for camera, path in encode_scene("h264", "no_b_frames").items():
            urls[camera] = f"rtsp://{address}/{camera}"
            source = ["-nostdin", "-re", "-stream_loop", -1, "-i", path]
            output = ["-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", urls[camera]]
            stack.enter_context(Daemon(tmp_path, "Output #0", "ffmpeg", *source, *output))
        yield urls


def test_tracks_rtsp_cameras(scene, server, rtsp_urls):
    options = {"rtsp_transport": "tcp"}
    videos = {
        camera: av.open(url, options=options, timeout=60) for camera, url in rtsp_urls.items()
    }
    with (
        contextlib.closing(epipole.read_videos(videos)) as frame_sets,
        epipole.Client(server.address).open(scene.rig, live=True) as session,
    ):
        # The server rejects a box for a camera without a picture.
        for target, frame_set in enumerate(itertools.islice(frame_sets, 5)):
            camera = next(iter(frame_set.frames))
            session.add(str(target), {camera: scene.boxes[camera]})
            result = session.track(frame_set)
            assert result.targets[str(target)].views[camera].visible
            assert result.time_s == pytest.approx(max(frame_set.time_s.values()), abs=10)
            session.remove(str(target))
