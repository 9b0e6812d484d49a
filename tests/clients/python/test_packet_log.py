"""VideoFrameQueue and ReplayLog against a model of a decoder, as in the C++ client's tests."""

import random
from collections import deque

import pytest
from epipole import FrameSet, Video, VideoFrameQueue, VideoPacket
from epipole._replay_log import ReplayLog
from epipole._serialisation import get_video_frames
from epipole.v1 import frames_pb2
from epipole.v1.service_pb2 import TrackRequest, TrackResponse


def make_model_video(min_length, rng):
    """Returns packets with random open and closed GOPs, whose `data` is their index, and the
    reorder depth. Only the first has a configuration."""
    packets, depth = [VideoPacket(b"0", 0, key_frame=True, configuration=b"parameter sets")], 0
    max_b_frames, key_frame_probability = rng.randrange(5), 1 / rng.randint(1, 20)
    while (first := len(packets)) < min_length:
        count = rng.randint(0, max_b_frames)
        group = [first + count, *rng.sample(range(first, first + count), count)]
        for index, pts in enumerate(group):
            is_key = index == 0 and rng.random() < key_frame_probability
            packets.append(VideoPacket(b"%d" % len(packets), pts, key_frame=is_key))
            depth = max(depth, sum(earlier > pts for earlier in group[:index]))
    return packets, depth


def split_into_frames(packets, depth, first_displayed=0):
    queue = VideoFrameQueue("h264", depth)
    batches = [queue.push(p, is_displayed=p.pts >= first_displayed) for p in packets]
    return [video for batch in [*batches, queue.finish()] for video in batch]


class ModelDecoder:
    """Has a picture only after a configuration, and every packet from a usable key frame."""

    def __init__(self, depth):
        self.depth, self.delayed, self.released = depth, [], set()
        self.is_configured, self.last_index, self.start_pts = False, None, None

    def decode(self, video):
        """Returns whether the picture `display_pts` is available."""
        for packet in video.packets:
            if packet.data:
                self.decode_packet(packet)
            while len(self.delayed) > (0 if packet.end_of_stream else self.depth):
                self.released.add(self.delayed.pop(0))
        return video.display_pts in self.released

    def decode_packet(self, packet):
        index, last_index = int(packet.data), self.last_index
        if last_index is not None:
            assert index == last_index + 1 or (index > last_index and packet.follows_loss)
        self.last_index = index
        self.is_configured |= bool(packet.configuration)
        if packet.follows_loss:
            self.start_pts, self.delayed = None, []
        if self.start_pts is None and packet.key_frame and self.is_configured:
            self.start_pts = packet.pts
        if self.start_pts is not None and packet.pts >= self.start_pts:
            self.delayed = sorted([*self.delayed, packet.pts])


def add_request(log, number, videos, **changes):
    header = frames_pb2.FrameSet(number=number, **changes)
    request = TrackRequest(frames=header).SerializeToString()
    log.add_request(request, header, {}, get_video_frames(FrameSet(videos)))


def take_frame_set(log):
    return TrackRequest.FromString(log.take_next_request()).frames


def track_and_checkpoint(log, number, videos, **changes):
    """Returns what was sent."""
    add_request(log, number, videos, **changes)
    sent = take_frame_set(log)
    log.record_response(TrackResponse(result={"frame": number}))
    log.checkpoint()
    return sent


def make_video(pts, key_frame=False, size=10):
    return Video("h264", [VideoPacket(bytes(size), pts, key_frame=key_frame)], display_pts=pts)


@pytest.mark.parametrize("seed", range(20))
def test_each_displayed_picture_is_released_by_its_own_frame(seed):
    packets, depth = make_model_video(1 + 10 * seed, random.Random(seed))
    first_displayed = seed if seed % 3 == 0 else 0
    videos = split_into_frames(packets, depth, first_displayed)
    assert [video.display_pts for video in videos] == list(range(first_displayed, len(packets)))
    decoder = ModelDecoder(depth)
    for video in videos:
        assert decoder.decode(video) and decoder.last_index <= video.display_pts + depth


def test_depth_grows_and_only_late_pictures_are_omitted():
    packets = [VideoPacket(b"data", pts) for pts in (0, 4, 2, 1, 3, 8, 6, 5, 7)]
    assert [video.display_pts for video in split_into_frames(packets, 0)] == [0, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_every_picture_is_decodable_despite_failures_skips_and_rejections(seed, live):
    rng, frame_count, failover = random.Random(seed), 250, seed % 7 > 0
    frames, depths = {}, {}
    for camera in "123":  # Each sends a frame with the probability 1 / camera.
        packets, depths[camera] = make_model_video(frame_count // int(camera), rng)
        frames[camera] = deque(split_into_frames(packets, depths[camera]))
    log = ReplayLog(live, failover, max_live_bytes=400 if seed % 5 == 0 else 1 << 20)
    numbers, queue, decoders = deque(range(frame_count)), deque(), {}

    def add_next_request():
        if numbers and log.has_capacity(4):
            cameras = [c for c in frames if frames[c] and rng.random() < 1 / int(c)]
            videos = {camera: frames[camera].popleft() for camera in cameras}
            add_request(log, numbers.popleft(), videos, remove=["a"] * (rng.random() < 0.01))

    while len(log.responses) < frame_count:
        event = rng.randrange(40)
        if event == 0 and failover:
            if rng.random() < 0.3:
                log.checkpoint()  # A handoff.
            log.rewind()
            queue, decoders = deque(), {}
            for _ in range(rng.choice([0, 0, 5, 90])):
                add_next_request()
            if rng.random() < 0.5:
                log.checkpoint()  # The one that comes with `opened`.
        elif event < 10:
            add_next_request()
        elif event < 24 and log.has_next(4):
            queue.append(take_frame_set(log))
        elif queue:
            received = queue.popleft()
            for frame in received.frames:
                decoder = decoders.setdefault(frame.camera, ModelDecoder(depths[frame.camera]))
                assert decoder.decode(frame.video)
            kind = "rejected" if received.number % 11 == 3 else "result"
            kind = "skipped" if live and queue and not received.remove else kind
            log.record_response(TrackResponse(**{kind: {"frame": received.number}}))
            if failover and rng.random() < 0.12:
                log.checkpoint()


def test_replay_starts_at_penultimate_key_frame():
    log = ReplayLog(live=False, keeps_requests=True)
    for number in range(26):
        if number == 25:
            log.rewind()
        sent = track_and_checkpoint(log, number, {"a": make_video(number, number % 10 == 0)})
        packets = sent.frames[0].video.packets
        assert [p.pts for p in packets] == list(range(10 if number == 25 else number, number + 1))
        assert not packets[0].follows_loss


def test_replay_starts_at_last_key_frame_if_penultimate_exceeds_byte_limit():
    log = ReplayLog(live=False, keeps_requests=True, max_packet_bytes=13_500)
    for number in range(40):
        log.rewind()
        sent = track_and_checkpoint(log, number, {"a": make_video(number, number % 10 == 0, 1000)})
        expected_pts = number // 10 * 10 - (10 if number >= 10 and number % 10 < 3 else 0)
        assert sent.frames[0].video.packets[0].pts == expected_pts


def test_long_outage_resumes_at_penultimate_key_frame():
    log = ReplayLog(live=True, keeps_requests=True)
    for number in range(300):
        add_request(log, number, {"a": make_video(number, number % 100 == 0)})
    assert [p.pts for p in take_frame_set(log).frames[0].video.packets] == list(range(100, 300))


def test_packet_count_is_bounded_without_key_frames():
    log = ReplayLog(live=False, keeps_requests=True)
    for number in range(30):
        packets = [VideoPacket(b"data", 100 * number + index) for index in range(100)]
        log.rewind()
        sent = track_and_checkpoint(log, number, {"a": Video("h264", packets)})
        assert len(sent.frames[0].video.packets) <= 2048
    assert sent.frames[0].video.packets[0].follows_loss


def test_cameras_share_byte_limit_and_are_forgotten_with_the_rig():
    log = ReplayLog(live=False, keeps_requests=True, max_packet_bytes=320_000)
    for number in range(30):
        log.rewind()
        videos = {str(camera): make_video(number, size=1000) for camera in range(32)}
        assert track_and_checkpoint(log, number, videos).ByteSize() <= 320_000
        assert 32_000 < log.packets.count_bytes() <= 320_000
    track_and_checkpoint(log, 30, {}, rig={"cameras": [{"id": "0"}]})
    assert 1000 < log.packets.count_bytes() <= 10_000


def test_explains_rejection_by_server_without_video_support():
    log = ReplayLog(live=False, keeps_requests=True)
    add_request(log, 0, {"a": make_video(0)})
    log.take_next_request()
    log.record_response(TrackResponse(rejected={"message": "camera 'a': the frame has no image"}))
    assert "too old to accept H.264" in log.responses[0].rejected.message


def test_invalid_video_raises_at_construction():
    for make, message in [
        (lambda: Video("vp9", []), "codec is 'vp9'"),
        (lambda: Video("h264", [b"data"]), "must be VideoPackets"),
        (lambda: Video("h264", [], display_pts=2**63), "64-bit"),
        (lambda: VideoPacket(b"data", None), "pts is None"),
        (lambda: VideoPacket(5, 0), "bytes-like"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            make()
