"""What `read_video` and `read_videos` make of real files, without a server."""

import itertools
import threading
from queue import SimpleQueue

import av
import epipole
import numpy as np
import pytest
from video_support import GOP_STRUCTURES, read_packets, remux_video, write_video

# The brightness of an image encodes its index.
IMAGES = [np.full((64, 96, 3), 10 * index, np.uint8) for index in range(22)]
INDEXES = list(range(len(IMAGES)))


def decode_image_indexes(videos):
    """Returns the index of each Video's picture, which must be released by its own packets."""
    decoder, pictures, indexes = None, {}, []
    for video in videos:
        for packet in video.packets:
            if decoder is None:
                decoder = av.CodecContext.create({"h265": "hevc"}.get(video.codec, "h264"), "r")
                decoder.extradata, decoder.thread_count = packet.configuration, 1
            av_packet = av.Packet(packet.data)
            av_packet.pts = packet.pts
            released = decoder.decode(av_packet) if packet.data else []
            if packet.end_of_stream:
                released, decoder = released + decoder.decode(None), None
            pictures |= {picture.pts: picture.to_ndarray(format="bgr24") for picture in released}
        indexes.append(round(pictures[video.display_pts].mean() / 10))
    return indexes


def assert_pictures(source, expected_indexes, expected_frame_times=None):
    """`expected_frame_times` are in units of 1/30 s, and by default count from 0."""
    pictures = list(epipole.read_video(source))
    assert decode_image_indexes(picture.video for picture in pictures) == expected_indexes
    expected_times_s = [time / 30 for time in expected_frame_times or range(len(pictures))]
    assert [picture.time_s for picture in pictures] == pytest.approx(expected_times_s, abs=2e-3)


@pytest.mark.parametrize("structure", GOP_STRUCTURES)
@pytest.mark.parametrize(
    ("codec", "extension"),
    [("h264", extension) for extension in ("mp4", "mkv", "ts", "avi", "h264")]
    + [("h265", extension) for extension in ("mp4", "ts", "hevc")],
)
def test_yields_each_picture_in_display_order(tmp_path, codec, extension, structure):
    path = write_video(tmp_path / f"video.{extension}", IMAGES, codec, structure)
    assert_pictures(av.open(path), INDEXES)


@pytest.mark.parametrize("structure", GOP_STRUCTURES)
@pytest.mark.parametrize(
    ("codec", "extension"), [("h264", "mp4"), ("h265", "mp4"), ("h264", "h264"), ("h265", "hevc")]
)
def test_starts_at_next_key_frame(tmp_path, codec, extension, structure):
    path = write_video(tmp_path / f"video.{extension}", IMAGES, codec, structure)
    assert_pictures(read_packets(path)[1:], INDEXES[5:], INDEXES[4:-1])


@pytest.mark.parametrize("structure", GOP_STRUCTURES)
@pytest.mark.parametrize("extension", ["mp4", "mkv"])
@pytest.mark.parametrize("gap", [0, 7])
def test_reorders_remuxed_bare_stream(tmp_path, structure, extension, gap):
    bare = write_video(tmp_path / "video.h264", IMAGES, structure=structure)
    timestamps = [index + gap * (index >= 10) for index in INDEXES]
    path = remux_video(bare, tmp_path / f"video.{extension}", timestamps)
    assert_pictures(av.open(path), INDEXES, timestamps)


@pytest.mark.parametrize("name", ["video.h264", "video.hevc", "video.ts", "remuxed.mp4"])
def test_time_includes_leading_pictures_of_first_key_frame(tmp_path, name):
    codec, path = "h265" if name.endswith("hevc") else "h264", tmp_path / name
    structure = "keyint=8:min-keyint=8:bframes=3:open-gop=1"
    if name == "remuxed.mp4":
        remux_video(write_video(tmp_path / "video.h264", IMAGES, codec, structure), path, INDEXES)
    else:
        write_video(path, IMAGES, codec, structure)
    assert_pictures(read_packets(path)[1:], INDEXES[8:], INDEXES[7:-1])


def test_shows_pictures_that_a_remuxer_hides_for_the_reordering_delay(tmp_path):
    bare = write_video(tmp_path / "video.h264", IMAGES)
    path = remux_video(bare, tmp_path / "video.mp4", [index - 2 for index in INDEXES])
    assert read_packets(path)[0].is_discard
    assert_pictures(av.open(path), INDEXES)


def test_time_continues_after_rewind_of_remuxed_bare_stream(tmp_path):
    bare = write_video(tmp_path / "video.h264", 4 * IMAGES)
    packets = read_packets(remux_video(bare, tmp_path / "video.mp4", range(4 * len(IMAGES))))
    offset = packets[70].pts  # Of a key frame after the 64 packets that are read ahead.
    for packet in packets[70:]:
        packet.pts -= offset
    assert_pictures(packets, 4 * INDEXES)


@pytest.mark.parametrize("repeated_index", [3, 5])  # 5 is a key frame.
@pytest.mark.parametrize("is_delayed", [False, True])
def test_keeps_picture_with_repeated_timestamp(tmp_path, repeated_index, is_delayed):
    source = write_video(tmp_path / "video.mp4", IMAGES, structure="no_b_frames")
    timestamps, expected_times = list(INDEXES), list(INDEXES)
    timestamps[repeated_index] -= 1
    if is_delayed:  # The later timestamps do not skip the repeated one's interval.
        timestamps[repeated_index:] = INDEXES[repeated_index - 1 : -1]
        expected_times = list(timestamps)
        expected_times[repeated_index : repeated_index + 2] = repeated_index, repeated_index + 0.5
    path = remux_video(source, tmp_path / "video.mkv", timestamps)
    assert_pictures(av.open(path), INDEXES, expected_times)


def test_aligns_transport_stream_that_is_cut_between_key_frames(tmp_path):
    full = write_video(tmp_path / "full.ts", IMAGES, structure="no_b_frames")
    data, cut = full.read_bytes(), tmp_path / "cut.ts"
    packets = read_packets(full)
    cut.write_bytes(data[: packets[0].pos] + data[packets[2].pos :])
    assert_pictures(av.open(cut), INDEXES[5:], INDEXES[3:-2])
    other = write_video(tmp_path / "other.mp4", IMAGES[2:])
    frame_sets = list(epipole.read_videos({"c": av.open(cut), "o": av.open(other)}))
    assert ["".join(each.frames) for each in frame_sets] == 3 * ["o"] + 17 * ["co"]
    assert decode_image_indexes(each.frames["c"] for each in frame_sets[3:]) == INDEXES[5:]
    assert decode_image_indexes(each.frames["o"] for each in frame_sets) == INDEXES[2:]


def test_time_starts_with_audio_that_precedes_the_first_key_frame(tmp_path):
    packets = read_packets(write_video(tmp_path / "full.mp4", IMAGES, structure="no_b_frames"))
    with av.open(tmp_path / "cut.mkv", "w") as output:
        video = output.add_stream_from_template(packets[0].stream)
        audio = output.add_stream("pcm_s16le", 8000, layout="mono")
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
        samples.sample_rate, samples.pts = 8000, 0
        output.mux(audio.encode(samples))
        for packet in packets[10:]:
            packet.stream = video
            output.mux(packet)
    assert_pictures(av.open(tmp_path / "cut.mkv"), INDEXES[10:], INDEXES[10:])


@pytest.mark.parametrize(
    ("structure", "missing"), [("closed_gop", [0]), ("no_b_frames", [0, 1, 7])]
)
def test_fills_missing_timestamps(tmp_path, structure, missing):
    packets = read_packets(write_video(tmp_path / "video.ts", IMAGES, structure=structure))
    for index in missing:
        packets[index].pts = None
    assert_pictures(packets, INDEXES)


def test_omits_pictures_that_an_edit_list_hides(tmp_path):
    packets = read_packets(write_video(tmp_path / "full.mp4", IMAGES))
    with av.open(tmp_path / "cut.mp4", "w") as output:
        stream = output.add_stream_from_template(packets[0].stream)
        for packet in packets:
            shift = round(2 / 30 / float(packet.time_base))
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            output.mux(packet)
    assert_pictures(av.open(tmp_path / "cut.mp4"), INDEXES[2:])


def test_time_continues_after_rewind_and_in_another_container(tmp_path):
    first = read_packets(write_video(tmp_path / "first.mp4", IMAGES))
    second = read_packets(write_video(tmp_path / "second.ts", IMAGES, "h265"))
    assert_pictures(first + first + second, 3 * INDEXES)


def test_marks_corrupt_packet(tmp_path):
    packets = read_packets(write_video(tmp_path / "video.mp4", IMAGES, structure="no_b_frames"))
    packets[5].is_corrupt = True
    sent = [picture.video.packets[0] for picture in epipole.read_video(packets)]
    assert [index for index in INDEXES if sent[index].follows_loss] == [5]
    assert [index for index in INDEXES if sent[index].key_frame] == [0, 10, 15, 20]


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_geometry_follows_display_matrix(tmp_path, degrees, is_mirrored):
    path = write_video(tmp_path / "video.mp4", IMAGES[:1], rotation=(degrees, is_mirrored))
    geometry = next(epipole.read_video(av.open(path))).video.geometry
    stored = np.arange(6).reshape(2, 3)
    image = stored.T if geometry.transpose else stored
    image = image[:: -1 if geometry.flip_y else 1, :: -1 if geometry.flip_x else 1]
    expected = np.rot90(stored, degrees // 90)  # Counter-clockwise, as PyAV's angle is.
    assert image.tolist() == (np.fliplr(expected) if is_mirrored else expected).tolist()


def test_groups_files_of_different_rates_and_lengths(tmp_path):
    fast = write_video(tmp_path / "fast.mp4", IMAGES[:5])
    slow = write_video(tmp_path / "slow.ts", IMAGES[:4], fps=15)
    frame_sets = list(epipole.read_videos({"f": av.open(fast), "s": av.open(slow)}))
    assert ["".join(each.frames) for each in frame_sets] == ["fs", "f", "fs", "f", "fs", "s"]
    assert frame_sets[2].time_s == pytest.approx({"f": 2 / 30, "s": 2 / 30})


def test_live_reader_keeps_packets_of_unread_pictures_and_omits_stalled_camera(tmp_path):
    path = write_video(tmp_path / "video.mp4", IMAGES, structure="no_b_frames")
    queues, packets = {"a": SimpleQueue(), "b": SimpleQueue()}, read_packets(path)
    is_read = threading.Semaphore(0)

    def receive_packets(queue):
        while (batch := queue.get()) is not None:
            yield from batch
            is_read.release()
        raise ConnectionError("the camera has disconnected")

    sources = {camera: receive_packets(queue) for camera, queue in queues.items()}
    frame_sets = epipole.read_videos(sources, live=True)
    for queue in queues.values():
        queue.put(packets[:1])
    first = next(frame_sets)
    queues["a"].put(packets[1:8])
    assert all(is_read.acquire(timeout=300) for _ in range(3))
    second = next(frame_sets)
    assert list(first.frames) == ["a", "b"] and list(second.frames) == ["a"]
    assert decode_image_indexes([first.frames["a"], second.frames["a"]]) == [0, 7]
    assert second.time_s["a"] > first.time_s["a"]
    for queue in queues.values():
        queue.put(None)
    with pytest.raises(ConnectionError):
        next(frame_sets)


def test_errors_name_camera_and_cause(tmp_path):
    with av.open(tmp_path / "video.avi", "w") as container:
        stream = container.add_stream("mpeg4", 30)
        picture = av.VideoFrame.from_ndarray(IMAGES[0], "bgr24")
        container.mux(stream.encode(picture) + stream.encode())
    with av.open(tmp_path / "audio.wav", "w") as container:
        container.add_stream("pcm_s16le", 8000)
        container.start_encoding()
    packets = read_packets(write_video(tmp_path / "video.mp4", IMAGES))
    for live, (source, message) in itertools.product(
        [False, True],
        [
            (lambda: av.open(tmp_path / "video.avi"), "is in mpeg4.*read_captures"),
            (lambda: av.open(tmp_path / "audio.wav"), "no video stream"),
            (lambda: packets[1:3], "no key frame"),
            (lambda: "video.mp4", "expected the result of av.open"),
        ],
    ):
        with pytest.raises((ValueError, TypeError), match=f"camera 'door': .*{message}"):
            list(epipole.read_videos({"door": source()}, live=live))
