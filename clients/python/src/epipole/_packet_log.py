"""The video packets that later pictures depend on. Mirrors clients/cpp/packet_log.cc."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from ._video import (
    MAX_RETAINED_BYTES,
    MAX_RETAINED_PACKETS,
    Video,
    count_video_bytes,
    discard_first_packets,
    find_decoding_start,
    find_last_usable_key_frame,
    merge_dropped_video,
)

# Shared equally by the cameras, so that a request fits a server's default limit of 256 MiB.
DEFAULT_MAX_PACKET_BYTES = 192 << 20


@dataclass(slots=True)
class _Segment:
    """One camera's part of request `index`, or of consecutive retained requests that end with it."""

    index: int
    retained: Video | None = None  # None while the ReplayLog holds the request.
    size: int = 0
    sent: bool = False

    def retain(self, video: Video) -> None:
        self.retained, self.size = video, count_video_bytes(video)


class PacketLog:
    """Keeps the packets of requests that a checkpoint covers, or that were skipped or rejected. A
    camera's next Video carries the ones that the current stream has not sent.

    Requests are identified by an increasing `index`, and each stream sends them in that order.
    """

    def __init__(self, keeps_sent_packets: bool, max_bytes: int) -> None:
        self._keeps_sent_packets = keeps_sent_packets
        self._max_bytes = max_bytes
        self._cameras: dict[str, list[_Segment]] = {}

    def add_request(self, index: int, cameras: Iterable[str]) -> None:
        for camera in cameras:
            self._cameras.setdefault(camera, []).append(_Segment(index))

    def retain_packets(self, index: int, camera: str, video: Video) -> None:
        """Keeps the packets of a request that will not be sent, or not again."""
        next(s for s in self._cameras[camera] if s.index == index).retain(video)
        self._compact(camera)

    def prepend_unsent_packets(self, index: int, camera: str, video: Video) -> Video:
        """Returns what to send for `video`."""
        segments, max_bytes = self._cameras[camera], self._get_max_camera_bytes()
        starts_decoder = self._keeps_sent_packets and not segments[0].sent
        unsent = None
        for segment in segments:
            if segment.index <= index and not segment.sent:
                segment.sent = True
                if segment.retained:
                    unsent = merge_dropped_video(unsent, segment.retained, max_bytes)
        if not self._keeps_sent_packets:
            self._remove_segments(camera, index)
        merged = merge_dropped_video(unsent, video, max_bytes)
        # A new decoder that starts at a key frame has lost nothing.
        if starts_decoder and merged is not video and merged.packets[0].key_frame:
            first, *others = merged.packets
            return replace(merged, packets=(replace(first, follows_loss=False), *others))
        return merged

    def remove_other_cameras(self, index: int, cameras: Container[str]) -> None:
        """Forgets the packets, up to request `index`, of the cameras that are not in `cameras`."""
        for camera in [camera for camera in self._cameras if camera not in cameras]:
            self._remove_segments(camera, index)

    def trim_to_key_frames(self) -> None:
        """Discards the packets before the key frame from which a new stream would start."""
        for camera in self._cameras:
            self._compact(camera)
            first = self._cameras[camera][0]
            if video := first.retained:
                first.retain(discard_first_packets(video, find_decoding_start(video)))

    def rewind(self) -> None:
        """A new stream starts, whose decoders have no packets."""
        for camera, segments in self._cameras.items():
            for segment in segments:
                segment.sent = False
            self._compact(camera)

    def count_bytes(self) -> int:
        return sum(segment.size for segments in self._cameras.values() for segment in segments)

    def _get_max_camera_bytes(self) -> int:
        return min(MAX_RETAINED_BYTES, self._max_bytes // len(self._cameras))

    def _remove_segments(self, camera: str, last_index: int) -> None:
        self._cameras[camera] = [s for s in self._cameras[camera] if s.index > last_index]
        if not self._cameras[camera]:
            del self._cameras[camera]

    def _compact(self, camera: str) -> None:
        """Merges adjacent retained segments, and enforces the limits on all of them together."""
        max_bytes = self._get_max_camera_bytes()
        segments: list[_Segment] = []
        for later in self._cameras[camera]:
            earlier = segments[-1] if segments else None
            if earlier and earlier.retained and later.retained and earlier.sent == later.sent:
                later.retain(merge_dropped_video(earlier.retained, later.retained, max_bytes))
                segments.pop()
            segments.append(later)
        self._cameras[camera] = segments
        packet_count = size = 0
        for segment in reversed(segments):
            if video := segment.retained:
                has_excess_packets = packet_count + len(video.packets) > MAX_RETAINED_PACKETS
                if has_excess_packets or size + segment.size > max_bytes:
                    video = discard_first_packets(video, find_last_usable_key_frame(video))
                    segment.retain(video)
                packet_count += len(video.packets)
                size += segment.size
                if packet_count > MAX_RETAINED_PACKETS or size > max_bytes:
                    # The last packet stays, because it tells the decoder about the loss.
                    segment.retain(discard_first_packets(video, len(video.packets) - 1))
