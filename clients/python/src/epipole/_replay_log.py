"""A session's requests since its last checkpoint. Mirrors clients/cpp/replay_log.cc."""

from collections import deque
from dataclasses import dataclass
from itertools import chain

from grpc import StatusCode

from ._errors import Error
from ._packet_log import DEFAULT_MAX_PACKET_BYTES, PacketLog
from ._regions import RegionPlanner, Sizes
from ._serialisation import VideoFrames, append_video_frames
from ._video import count_video_bytes
from .v1 import frames_pb2, service_pb2

_MAX_LIVE_PENDING = 4096


@dataclass(slots=True)
class _Entry:
    request: bytes | None  # None once dropped.
    videos: VideoFrames  # The frames that are not in `request`.
    index: int
    size: int
    frame: int | None = None  # None for a snapshot request.
    droppable: bool = False
    rig_cameras: set[str] | None = None  # Set if the request replaces the rig.
    sent: bool = False

    def is_waiting(self) -> bool:
        return self.request is not None and not self.sent

    def is_skipped(self) -> bool:
        return self.request is None and not self.sent


def _get_frame_number(response: service_pb2.TrackResponse) -> int | None:
    kind = response.WhichOneof("response")
    return getattr(response, kind).frame if kind in ("result", "rejected", "skipped") else None


def _explain_unsupported_video(rejection: service_pb2.Rejection) -> None:
    """A server that predates Frame.video ignores the field, and so finds no image."""
    if rejection.message.endswith("the frame has no image"):
        rejection.message = (
            "the server is too old to accept H.264 or H.265 packets; upgrade it, or send images"
        )


class ReplayLog:
    """Across any number of streams, delivers each response to the caller once and in order, and
    replays the requests that a new server needs."""

    def __init__(
        self,
        live: bool,
        keeps_requests: bool,
        max_live_bytes: int = 256 << 20,
        max_packet_bytes: int = DEFAULT_MAX_PACKET_BYTES,
    ) -> None:
        self._live = live
        self._keeps_requests = keeps_requests
        self._max_live_bytes = max_live_bytes
        # In request order:
        self._tracked: deque[_Entry] = deque()  # Delivered, and applied by the current server.
        self.to_replay: deque[_Entry] = deque()  # Delivered, but not applied by the current server.
        self.pending: deque[_Entry] = deque()  # Not delivered yet.
        self.responses: deque[service_pb2.TrackResponse] = deque()
        self.warning = ""  # Attached to the next result that the caller receives.
        self.regions = RegionPlanner(live)
        self.packets = PacketLog(keeps_requests, max_packet_bytes)
        self._request_count = 0

    def has_capacity(self, window: int) -> bool:
        if not self._live:
            return len(self.pending) < window
        # A live sender blocks only on undroppable frame sets or on too many pending responses.
        retained_bytes = sum(entry.size for entry in self.pending if not entry.droppable)
        return retained_bytes < self._max_live_bytes and len(self.pending) < _MAX_LIVE_PENDING

    def add_request(
        self, request: bytes, header: frames_pb2.FrameSet | None, sizes: Sizes, videos: VideoFrames
    ) -> None:
        """In a live session, a frame set supersedes earlier unsent ones."""
        size = len(request) + sum(count_video_bytes(video) for _, video in videos.values())
        entry = _Entry(request, videos, self._request_count, size)
        self._request_count += 1
        self.packets.add_request(entry.index, videos)
        if header is not None:
            changes = header.HasField("rig") or header.remove or header.add or header.correct
            entry.frame, entry.droppable = header.number, self._live and not changes
            if header.HasField("rig"):
                entry.rig_cameras = {camera.id for camera in header.rig.cameras}
        self.regions.record_request(header or frames_pb2.FrameSet(), sizes)
        self.pending.append(entry)
        if self._live:
            self._skip_superseded()
            self._enforce_byte_limit()

    def all_sent(self) -> bool:
        return not any(entry.is_waiting() for entry in chain(self.to_replay, self.pending))

    def has_next(self, window: int) -> bool:
        # A live server would skip a replayed frame set for the one behind it.
        if self._live and self.to_replay:
            window = 1
        in_flight = sum(entry.sent for entry in chain(self.to_replay, self.pending))
        return in_flight < window and not self.all_sent()

    def take_next_request(self) -> bytes:
        entry = next(entry for entry in chain(self.to_replay, self.pending) if entry.is_waiting())
        request, entry.sent = entry.request, True
        assert request is not None
        videos = {
            camera: (metadata, self.packets.prepend_unsent_packets(entry.index, camera, video))
            for camera, (metadata, video) in entry.videos.items()
        }
        if not self._keeps_requests:
            entry.request, entry.videos = None, {}
        return append_video_frames(request, videos)

    def record_response(self, response: service_pb2.TrackResponse) -> None:
        replayed, tracked = bool(self.to_replay), response.HasField("result")
        entries = self.to_replay or self.pending
        if not entries or not entries[0].sent or entries[0].frame != _get_frame_number(response):
            raise Error(StatusCode.INTERNAL, "the response does not match the oldest request")
        if response.HasField("rejected"):
            _explain_unsupported_video(response.rejected)
        if replayed and not tracked:
            message = f"rejected frame {entries[0].frame}, which another server had tracked"
            raise Error(StatusCode.INTERNAL, f"{message}: {response.rejected.message}")
        entry = entries.popleft()
        # Only a tracked frame set changes the state, but every one advances the decoders.
        if tracked and entry.request is not None:
            self._tracked.append(entry)
        else:
            self._drop_request(entry)
        if replayed:
            return
        if tracked and self.warning:
            if self.warning not in response.result.warnings:
                response.result.warnings.append(self.warning)
            self.warning = ""
        self._deliver_response(response)
        self._skip_superseded()

    def checkpoint(self) -> None:
        """Records that the server has sent a snapshot that covers all responses so far."""
        for entry in self._tracked:
            self._drop_request(entry)
            if entry.rig_cameras is not None:
                self.packets.remove_other_cameras(entry.index, entry.rig_cameras)
        self._tracked.clear()
        self.packets.trim_to_key_frames()

    def rewind(self) -> None:
        """A new stream starts from the last checkpoint."""
        self.packets.rewind()
        self.to_replay.extendleft(reversed(self._tracked))
        self._tracked.clear()
        for entry in chain(self.to_replay, self.pending):
            entry.sent = False
        self._drop_skipped_replays()
        self._skip_superseded()

    def count_bytes(self) -> int:
        entries = chain(self._tracked, self.to_replay, self.pending)
        return sum(entry.size for entry in entries if entry.request is not None)

    def _deliver_response(self, response: service_pb2.TrackResponse) -> None:
        self.regions.record_response(response)
        self.responses.append(response)

    def _drop_request(self, entry: _Entry) -> None:
        """Frees the request, except for the video packets that later requests depend on."""
        for camera, (_, video) in entry.videos.items():
            self.packets.retain_packets(entry.index, camera, video)
        entry.request, entry.videos = None, {}

    def _drop_skipped_replays(self) -> None:
        self.to_replay = deque(entry for entry in self.to_replay if not entry.is_skipped())

    def _skip_superseded(self) -> None:
        has_newer = False
        for entry in reversed(self.pending):
            if entry.sent:
                break
            if has_newer and entry.droppable:
                self._drop_request(entry)
            has_newer |= entry.frame is not None
        while self.pending and self.pending[0].is_skipped():
            skipped = service_pb2.Skipped(frame=self.pending.popleft().frame)
            self._deliver_response(service_pb2.TrackResponse(skipped=skipped))

    def _enforce_byte_limit(self) -> None:
        total_bytes = self.count_bytes()
        for entry in chain(self._tracked, self.to_replay, (e for e in self.pending if e.sent)):
            if total_bytes <= self._max_live_bytes:
                break
            if entry.request is not None and entry.droppable:
                self._drop_request(entry)
                total_bytes -= entry.size
        self._drop_skipped_replays()
