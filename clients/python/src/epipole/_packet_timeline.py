"""Gives PyAV's packets timestamps in display order, by the rules of PacketTimeline in `track`."""

import bisect
import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from ._video import MAX_REORDER_DEPTH

LIVE_FORMATS = ("rtsp", "rtp", "sdp")
# These store no presentation timestamps, and FFmpeg generates them in decoding order.
_FORMATS_WITHOUT_PTS = ("avi", "asf")
_PROBE_PACKET_COUNT = 64
# The earliest picture of a video that starts between key frames is among this many packets.
_ORIGIN_PACKET_COUNT = 8
# Audio that starts earlier by less is an encoder's delay, and by more is on another clock.
_MIN_AUDIO_LEAD_S = 0.1
_MAX_AUDIO_LEAD_S = 10
# A packet that has produced no picture after this many more has none.
_MAX_DECODER_DELAY = 4 * MAX_REORDER_DEPTH
# Reordered timestamps are multiplied by this. The odd ones are for packets without a picture.
_REORDERED_PTS_SCALE = 2

# A packet of PyAV, its `pts`, and whether its picture is displayed.
TimedPacket: TypeAlias = tuple[Any, int, bool]


class PacketTimeline:
    """The constructor reads up to the first key frame, and ahead of it if the order is in doubt.

    Attributes:
        packets: From the first key frame on.
        tick_s: The unit of their `pts`.
    """

    def __init__(self, stream: Any, packets: Iterator[Any], interval_s: float) -> None:
        self._stream, self._interval_s = stream, interval_s
        self._skipped_count = 0
        self._skipped_pts: list[int] = []
        head = self._read_head(packets)
        packets = itertools.chain(head, packets)
        known_pts = [packet.pts for packet in head if packet.pts is not None]
        depth = stream.video_delay
        lacks_pts = depth > 0 and stream.container.format.name in _FORMATS_WITHOUT_PTS
        self._has_pts = bool(known_pts) and not lacks_pts
        self.tick_s = float(stream.time_base) if self._has_pts else interval_s
        step = max(1, round(interval_s / self.tick_s))
        timed: Iterator[TimedPacket]
        if self._has_pts:
            missing_count = next(i for i, packet in enumerate(head) if packet.pts is not None)
            timed = _fill_missing_timestamps(packets, min(known_pts) - missing_count * step, step)
        else:
            timed = ((packet, index, True) for index, packet in enumerate(packets))
        # A remuxed bare stream has copies of the decoding timestamps.
        if depth > 0 and (not self._has_pts or self._may_have_decode_order(head)):
            # A remuxer mistakes the reordering delay for pictures to hide.
            if sum(packet.is_discard for packet in head) <= depth + 1:
                timed = ((packet, pts, True) for packet, pts, _ in timed)
            timed = _repair_discontinuities(timed, step)
            timed = _decode_display_order(stream, timed, self._has_pts)
            timed = self._count_leading_pictures(timed, step)
            self.tick_s /= _REORDERED_PTS_SCALE
        self.packets = _hide_leading_pictures(timed)

    def compute_lead_s(self, first_picture_s: float) -> float:
        """Returns the time from the start of the recording to its first decodable picture."""
        if not self._has_pts:
            return self._skipped_count * self._interval_s
        skipped_s = [float(pts * self._stream.time_base) for pts in self._skipped_pts]
        origin_s = video_start_s = min([first_picture_s, *skipped_s])
        # A cut between key frames may remove the video before the next one, and keep the audio.
        min_lead_s = _MIN_AUDIO_LEAD_S + self._stream.video_delay * self._interval_s
        for audio in self._stream.container.streams.audio:
            if audio.start_time is not None:
                audio_start_s = float(audio.start_time * audio.time_base)
                if min_lead_s < video_start_s - audio_start_s < _MAX_AUDIO_LEAD_S:
                    origin_s = min(origin_s, audio_start_s)
        return first_picture_s - origin_s

    def _read_head(self, packets: Iterator[Any]) -> list[Any]:
        for packet in packets:
            if packet.is_keyframe:
                break
            self._skipped_count += 1
            is_timed = packet.pts is not None and not packet.is_discard
            if is_timed and len(self._skipped_pts) < _ORIGIN_PACKET_COUNT:
                self._skipped_pts.append(packet.pts)
        else:
            return []
        head = [packet]
        if packet.pts is None:  # As in an elementary stream, or at the start of RTSP.
            head += itertools.islice(packets, MAX_REORDER_DEPTH + 1)
        while len(head) < _PROBE_PACKET_COUNT and self._may_have_decode_order(head):
            if (packet := next(packets, None)) is None:
                break
            head.append(packet)
        return head

    def _count_leading_pictures(
        self, packets: Iterator[TimedPacket], step: int
    ) -> Iterator[TimedPacket]:
        """The undecodable pictures of an open GOP follow its key frame in decoding order, and
        precede it in time. `packets` are from `_decode_display_order`."""
        head = list(itertools.islice(packets, MAX_REORDER_DEPTH + 2))
        has_picture = [pts % _REORDERED_PTS_SCALE == 0 for _, pts, _ in head]
        if head and has_picture[0] and any(has_picture[1:]):
            leading_count = has_picture.index(True, 1) - 1
            if self._has_pts:
                packet, pts, is_displayed = head[0]
                next_pts = min(pts for _, pts, _ in itertools.compress(head[1:], has_picture[1:]))
                if leading_count > 0:
                    pts = max(pts, next_pts - step * _REORDERED_PTS_SCALE)
                head[0] = packet, pts, is_displayed
            elif self._skipped_count > 0:
                self._skipped_count += leading_count
        return itertools.chain(head, packets)

    def _may_have_decode_order(self, packets: list[Any]) -> bool:
        if self._stream.video_delay == 0 or self._stream.container.format.name in LIVE_FORMATS:
            return False
        known_pts = [packet.pts for packet in packets if packet.pts is not None]
        return bool(known_pts) and known_pts == sorted(known_pts)


def _hide_leading_pictures(packets: Iterator[TimedPacket]) -> Iterator[TimedPacket]:
    """Pictures that precede the first key frame in display order refer to missing packets."""
    first_pts = None
    for packet, pts, is_displayed in packets:
        first_pts = pts if first_pts is None else first_pts
        yield packet, pts, is_displayed and pts >= first_pts
        if pts > first_pts:
            break
    yield from packets


def _fill_missing_timestamps(
    packets: Iterator[Any], first_pts: int, step: int
) -> Iterator[TimedPacket]:
    recent_pts = deque([first_pts - step], maxlen=MAX_REORDER_DEPTH + 1)
    for packet in packets:
        recent_pts.append(max(recent_pts) + step if packet.pts is None else packet.pts)
        yield packet, recent_pts[-1], not packet.is_discard


def _repair_discontinuities(packets: Iterator[TimedPacket], step: int) -> Iterator[TimedPacket]:
    """Offsets the timestamps after a key frame whose `pts` goes back, as in joined files."""
    offset, max_pts = 0, None
    for packet, pts, is_displayed in packets:
        if max_pts is not None and packet.is_keyframe and pts + offset < max_pts:
            offset = max_pts + step - pts
        max_pts = pts + offset if max_pts is None else max(max_pts, pts + offset)
        yield packet, pts + offset, is_displayed


def _decode_packet(context: Any, packet: Any, index: int) -> list[Any]:
    """Returns the released pictures, whose `pts` is the `index` of their packet."""
    if packet is not None:
        if packet.is_discard:  # The decoder would omit its picture.
            packet = type(packet)(bytes(packet))
        packet.pts = packet.dts = index
    with suppress(ValueError):  # PyAV's InvalidDataError: the packet has no picture.
        return list(context.decode(packet))
    return []


def _decode_display_order(
    stream: Any, packets: Iterator[TimedPacket], has_pts: bool
) -> Iterator[TimedPacket]:
    """Only a decoder knows the display order of B-frames whose timestamps are in decoding order.

    The n-th picture takes the n-th smallest timestamp if `has_pts`, and n otherwise.
    """
    stream.codec_context.flush_buffers()
    pending: dict[int, TimedPacket] = {}  # By index in decoding order.
    unassigned_pts: list[int] = []  # Sorted.
    display_pts_by_index: dict[int, int] = {}
    picture_numbers = itertools.count()
    previous_pts = 0
    for index, timed in enumerate(itertools.chain(packets, [None])):
        if timed is not None:
            pending[index] = timed
            if has_pts:
                bisect.insort(unassigned_pts, timed[1])
        for picture in _decode_packet(stream.codec_context, timed and timed[0], index):
            if picture.pts not in pending:
                continue
            pts = next(picture_numbers)
            if has_pts:
                # A picture overtakes at most `reorder_depth` others, so any more timestamps
                # before its packet's are those of packets without a picture.
                earlier_count = bisect.bisect_left(unassigned_pts, pending[picture.pts][1])
                del unassigned_pts[: max(0, earlier_count - stream.codec_context.reorder_depth)]
                pts = unassigned_pts.pop(0)
            display_pts_by_index[picture.pts] = pts * _REORDERED_PTS_SCALE
        max_pending_count = 0 if timed is None else _MAX_DECODER_DELAY
        for first_index in list(pending):
            display_pts = display_pts_by_index.pop(first_index, None)
            if display_pts is None and len(pending) <= max_pending_count:
                break
            packet, _, is_displayed = pending.pop(first_index)
            if display_pts is None:
                yield packet, previous_pts - 1, False
            else:
                previous_pts = display_pts
                yield packet, display_pts, is_displayed
