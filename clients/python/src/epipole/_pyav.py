"""Reads one camera's frames from PyAV's objects, without importing PyAV."""

import itertools
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

from ._packet_timeline import PacketTimeline
from ._video import Video, VideoCodec, VideoFrameQueue, VideoGeometry, VideoPacket

_CODECS: dict[str, VideoCodec] = {"h264": "h264", "hevc": "h265"}
_DEFAULT_FPS = 30
# After a repeated timestamp, a shorter step is a rounding error of the time base.
_MIN_CATCH_UP_STEP_FRAMES = 0.25
_MAX_CATCH_UP_FRAMES = 3


@runtime_checkable
class Demuxer(Protocol):
    """The part of PyAV's `InputContainer` that `read_video` uses."""

    @property
    def streams(self) -> Any: ...
    @property
    def format(self) -> Any: ...
    def demux(self, stream: Any, /) -> Iterable[Any]: ...


# The result of `av.open`, or the packets that `demux` yields for one video stream.
VideoSource: TypeAlias = Demuxer | Iterable[Any]


@dataclass(frozen=True, slots=True)
class TimedVideo:
    """One picture, its time since the start of the recording, and the nominal frame interval."""

    video: Video
    time_s: float
    interval_s: float


def read_video(source: VideoSource) -> Iterator[TimedVideo]:
    """Yields the pictures of an H.264 or H.265 video in display order, from its first key frame.

    The time increases strictly, and includes the undecodable packets before that key frame. It
    continues across a restart of the timestamps, and across packets of a further container, as
    after a reconnection.
    """
    offset_s, previous_time_s = 0.0, None
    for stream, packets in itertools.groupby(_demux_video(source), lambda packet: packet.stream):
        interval_s = 1 / float(stream.guessed_rate or _DEFAULT_FPS)
        queue = _create_frame_queue(stream)
        configuration = stream.codec_context.extradata or b""
        timeline = PacketTimeline(stream, packets, interval_s)
        previous_stream_time_s = None
        for video in _release_pictures(timeline, queue, configuration):
            stream_time_s = (video.display_pts or 0) * timeline.tick_s
            next_time_s = 0 if previous_time_s is None else previous_time_s + interval_s
            if previous_stream_time_s is None:
                offset_s = next_time_s + timeline.compute_lead_s(stream_time_s) - stream_time_s
            elif stream_time_s < previous_stream_time_s:
                offset_s, previous_stream_time_s = next_time_s - stream_time_s, None
            time_s = stream_time_s + offset_s
            if previous_time_s is not None and previous_stream_time_s is not None:
                previous_stated_s = previous_stream_time_s + offset_s
                time_s = _advance_time(previous_time_s, previous_stated_s, time_s, interval_s)
            previous_stream_time_s, previous_time_s = stream_time_s, time_s
            yield TimedVideo(video, time_s, interval_s)
    if previous_time_s is None:
        raise ValueError("the video has no key frame, so none of its pictures can be decoded")


def _advance_time(
    previous_s: float, previous_stated_s: float, stated_s: float, interval_s: float
) -> float:
    """Returns `stated_s` if it is after `previous_s`. A repeated timestamp advances the time by one
    interval, and half intervals then let the later timestamps catch up."""
    step_frames = (stated_s - previous_s) / interval_s
    if step_frames > (_MIN_CATCH_UP_STEP_FRAMES if previous_s > previous_stated_s else 0):
        return stated_s
    is_catching_up = stated_s > previous_stated_s and step_frames > -_MAX_CATCH_UP_FRAMES
    return previous_s + (interval_s / 2 if is_catching_up else interval_s)


def _demux_video(source: VideoSource) -> Iterator[Any]:
    if isinstance(source, Demuxer):
        if (stream := source.streams.best("video")) is None:
            raise ValueError("the container has no video stream")
        source = source.demux(stream)
    elif isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise TypeError(f"the source is a {type(source).__name__}; expected the result of av.open")
    # `demux` ends with an empty packet, which flushes a decoder.
    return (packet for packet in source if packet.size > 0 and packet.stream.type == "video")


def _create_frame_queue(stream: Any) -> VideoFrameQueue:
    context = stream.codec_context
    codec_name = context.name if context else "an unknown codec"
    if codec_name not in _CODECS:
        raise ValueError(
            f"the video is in {codec_name}, and a server decodes only H.264 and H.265; "
            "send its images with read_captures"
        )
    depth, matrix = stream.video_delay, context.coded_side_data.get("display_matrix")
    return VideoFrameQueue(_CODECS[codec_name], depth, matrix and _parse_display_matrix(matrix))


def _release_pictures(
    timeline: PacketTimeline, queue: VideoFrameQueue, configuration: bytes
) -> Iterator[Video]:
    for packet, pts, is_displayed in timeline.packets:
        if has_new_configuration := packet.has_sidedata("new_extradata"):
            configuration = bytes(packet.get_sidedata("new_extradata"))
        converted = VideoPacket(
            bytes(packet),
            pts,
            key_frame=packet.is_keyframe and not packet.is_corrupt,
            configuration=configuration if packet.is_keyframe or has_new_configuration else b"",
            follows_loss=packet.is_corrupt,
        )
        yield from queue.push(converted, is_displayed=is_displayed)
    yield from queue.finish()


def _parse_display_matrix(matrix: bytes) -> VideoGeometry:
    """The matrix maps (x, y) to (a x + c y, b x + d y). Rounds it to a right angle."""
    a, b, _, c, d = struct.unpack_from("=5i", matrix)
    if abs(b) > abs(a):
        return VideoGeometry(transpose=True, flip_x=c < 0, flip_y=b < 0)
    return VideoGeometry(flip_x=a < 0, flip_y=d < 0)
