"""Compressed video as a frame. Mirrors clients/cpp/video_frames.cc."""

import heapq
import operator
from collections import deque
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal, TypeAlias, get_args

VideoCodec: TypeAlias = Literal["h264", "h265"]

# The most that a client keeps of one camera's video, for a replay or from dropped frames.
MAX_RETAINED_PACKETS = 2048
MAX_RETAINED_BYTES = 64 << 20
MAX_REORDER_DEPTH = 16  # The limit of both H.264 and H.265.
# About two seconds. A server decodes this many without much delay, and a video with intra refresh
# would show a partial picture if its decoder restarted after every dropped frame.
_MAX_CATCH_UP_PACKETS = 64
_PACKET_OVERHEAD_BYTES = 32  # An upper bound for the other fields of a serialised packet.


def _validate_integer(name: str, value: int, bit_count: int) -> int:
    try:
        value = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; expected an integer") from None
    if value.bit_length() >= bit_count:
        raise ValueError(f"{name} is {value}; it must fit a signed {bit_count}-bit integer")
    return value


def _copy_buffer(buffer: bytes) -> bytes:
    return buffer if isinstance(buffer, bytes) else bytes(memoryview(buffer))


@dataclass(frozen=True, slots=True)
class VideoPacket:
    """One access unit: the compressed data of one picture.

    Attributes:
        data: NAL units with start codes, or with length prefixes if `configuration` says so.
        pts: The presentation timestamp, in any unit. It increases in display order.
        key_frame: Decoding can start here. A failover replays from such a packet.
        configuration: FFmpeg's `extradata`. Set it on each key frame without parameter sets.
        follows_loss: This packet is corrupt, or packets before it were lost.
        end_of_stream: The video ends here. Any further packet starts a new video.
    """

    data: bytes = field(repr=False)
    pts: int
    _: KW_ONLY
    key_frame: bool = False
    configuration: bytes = field(default=b"", repr=False)
    follows_loss: bool = False
    end_of_stream: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", _copy_buffer(self.data))
        object.__setattr__(self, "pts", _validate_integer("pts", self.pts, 64))
        object.__setattr__(self, "configuration", _copy_buffer(self.configuration))


@dataclass(frozen=True, slots=True, kw_only=True)
class VideoGeometry:
    """Maps stored pixels to the camera's image: resamples them to `width` and `height` unless those
    are 0, then transposes, then flips."""

    width: int = 0
    height: int = 0
    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def __post_init__(self) -> None:
        for name in ("width", "height"):
            object.__setattr__(self, name, _validate_integer(name, getattr(self, name), 32))


@dataclass(frozen=True, slots=True)
class Video:
    """The next packets of one camera's video, and the picture to track.

    The server decodes the packets even if it skips or rejects the frame set, so send each only once.

    Attributes:
        packets: In decoding order.
        display_pts: The `pts` of the picture to track. None suits only video without B-frames, and
            means the latest picture.
        decode_only: No picture is tracked; the packets only advance the decoder.
        geometry: How to display the stored pixels.
    """

    codec: VideoCodec
    packets: Sequence[VideoPacket]
    _: KW_ONLY
    display_pts: int | None = None
    decode_only: bool = False
    geometry: VideoGeometry | None = None

    def __post_init__(self) -> None:
        if self.codec not in get_args(VideoCodec):
            raise ValueError(f"codec is {self.codec!r}; expected 'h264' or 'h265'")
        object.__setattr__(self, "packets", tuple(self.packets))
        if not all(isinstance(packet, VideoPacket) for packet in self.packets):
            raise TypeError("packets must be VideoPackets; for those of PyAV, use read_videos")
        if not isinstance(self.geometry, VideoGeometry | None):
            raise TypeError(f"geometry is {self.geometry!r}; expected a VideoGeometry")
        if self.display_pts is not None:
            display_pts = _validate_integer("display_pts", self.display_pts, 64)
            object.__setattr__(self, "display_pts", display_pts)


class VideoFrameQueue:
    """Turns one camera's packets, in decoding order, into one Video per picture, in display order.

    `reorder_depth` is FFmpeg's `video_delay`, which is 0 without B-frames. It grows if the
    timestamps show a greater depth; pictures that arrive too late until then get no Video.
    """

    def __init__(
        self, codec: VideoCodec, reorder_depth: int = 0, geometry: VideoGeometry | None = None
    ) -> None:
        self._template = Video(codec, (), geometry=geometry)
        self._initial_depth = max(0, min(reorder_depth, MAX_REORDER_DEPTH))
        self._reorder_depth = self._initial_depth
        self._recent_pts: deque[int] = deque(maxlen=MAX_REORDER_DEPTH + 1)  # In decoding order.
        self._delayed: list[tuple[int, bool]] = []  # A heap of `pts` and `is_displayed`.
        self._released_pts: int | None = None
        self._unsent: list[VideoPacket] = []

    def push(self, packet: VideoPacket, *, is_displayed: bool = True) -> list[Video]:
        """Returns the pictures that `packet` releases.

        Unless `is_displayed`, the packet is only a reference for others. A `pts` that goes back
        further than reordering explains starts a new video, as after `finish`. A repeated `pts`
        gets a Video each time.
        """
        videos = []
        later_count = sum(pts > packet.pts for pts in self._recent_pts)
        goes_back = later_count > 0 or self._is_late(packet.pts)
        if later_count > MAX_REORDER_DEPTH or (packet.key_frame and goes_back):
            videos = self.finish()
            self._reorder_depth = self._initial_depth
        else:
            self._reorder_depth = max(self._reorder_depth, later_count)
        self._recent_pts.append(packet.pts)
        self._unsent.append(packet)
        heapq.heappush(self._delayed, (packet.pts, is_displayed))
        if packet.end_of_stream:
            return videos + self.finish()
        return videos + self._release_pictures(self._reorder_depth)

    def finish(self) -> list[Video]:
        """Ends the video, and returns its remaining pictures. A further `push` starts a new one."""
        if not self._recent_pts:
            return []
        last = self._unsent.pop() if self._unsent else VideoPacket(b"", self._recent_pts[-1])
        self._unsent.append(replace(last, end_of_stream=True))
        videos = self._release_pictures(0)
        self._recent_pts.clear()
        self._released_pts = None
        return videos

    def _is_late(self, pts: int) -> bool:
        return self._released_pts is not None and pts < self._released_pts

    def _release_pictures(self, remaining_count: int) -> list[Video]:
        videos = []
        while len(self._delayed) > remaining_count:
            pts, is_displayed = heapq.heappop(self._delayed)
            if is_displayed and not self._is_late(pts):
                videos.append(replace(self._template, packets=self._unsent, display_pts=pts))
                self._released_pts, self._unsent = pts, []
        return videos


def count_video_bytes(video: Video) -> int:
    return sum(
        len(packet.data) + len(packet.configuration) + _PACKET_OVERHEAD_BYTES
        for packet in video.packets
    )


def find_last_usable_key_frame(video: Video) -> int:
    """Returns the index of the last key frame from which the picture of `video`, and every later
    one, can be decoded, or 0 if there is none."""
    # Without `display_pts`, allow for the most leading pictures and the longest decoder delay.
    margin = 2 * MAX_REORDER_DEPTH if video.display_pts is None else 0
    for index in reversed(range(len(video.packets) - margin)):
        packet = video.packets[index]
        if packet.key_frame and (video.display_pts is None or packet.pts <= video.display_pts):
            return index
    return 0


def find_decoding_start(video: Video) -> int:
    """Returns the index of the key frame before the last usable one, or 0 if there is none. With
    intra refresh, a key frame only starts a refresh, which is complete at the next one."""
    indexes = reversed(range(find_last_usable_key_frame(video)))
    return next((index for index in indexes if video.packets[index].key_frame), 0)


def discard_first_packets(video: Video, count: int) -> Video:
    """Removes `count` packets, which must not be all. The next one gets `follows_loss`, and their
    latest `configuration`."""
    if count <= 0:
        return video
    configuration = b""
    for packet in video.packets[:count]:
        configuration = b"" if packet.end_of_stream else packet.configuration or configuration
    first, *others = video.packets[count:]
    first = replace(first, follows_loss=True, configuration=first.configuration or configuration)
    return replace(video, packets=(first, *others))


def merge_dropped_video(
    dropped: Video | None, following: Video, max_bytes: int = MAX_RETAINED_BYTES
) -> Video:
    """Returns `following`, with the packets of `dropped` before its own.

    Above 64 packets, those before `find_decoding_start` are discarded. Above MAX_RETAINED_PACKETS
    or `max_bytes`, so are those before the last usable key frame. If that is not enough, the camera
    resumes at its next key frame.
    """
    if dropped is None or dropped.codec != following.codec or not dropped.packets:
        return following

    def exceeds_limits(video: Video, max_packet_count: int) -> bool:
        return len(video.packets) > max_packet_count or count_video_bytes(video) > max_bytes

    merged = replace(following, packets=(*dropped.packets, *following.packets))
    if exceeds_limits(merged, _MAX_CATCH_UP_PACKETS):
        merged = discard_first_packets(merged, find_decoding_start(merged))
    if exceeds_limits(merged, MAX_RETAINED_PACKETS):
        merged = discard_first_packets(merged, find_last_usable_key_frame(merged))
    if exceeds_limits(merged, MAX_RETAINED_PACKETS):
        merged = discard_first_packets(merged, len(merged.packets) - max(1, len(following.packets)))
    return merged
