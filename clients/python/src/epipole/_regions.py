"""Selects the image regions to send, by the same rules as clients/cpp/regions.cc."""

from collections import deque
from dataclasses import dataclass
from typing import TypeAlias

from .v1 import frames_pb2, result_pb2, service_pb2

Region: TypeAlias = tuple[int, int, int, int]  # x, y, width and height.
Sizes: TypeAlias = dict[str, tuple[int, int]]  # Width and height, by camera id.

# A lossless frame set is cropped by the hints of the result this many requests earlier, even if a
# later one has arrived. Its pixels, and so all results, are then independent of server speed.
_HINT_LAG = 3
_HINT_STEPS = 4  # The number of steps for which a hint is valid.
_BLOCK_PX = 16  # Aligns a region's JPEG blocks with those of the full image.


def _align_to_blocks(start: float, length: float, size: int) -> tuple[int, int]:
    """Returns the start and length of the blocks that cover a range.

    An empty range gets one block, so that an unneeded camera does not count as missing the step.
    """
    first = int(max(0, min(start, size - 1))) // _BLOCK_PX * _BLOCK_PX
    last = int(max(first, min(start + length - 1, size - 1)))
    return first, min(size, (last // _BLOCK_PX + 1) * _BLOCK_PX) - first


def _invalidates_hints(header: frames_pb2.FrameSet) -> bool:
    return bool(header.HasField("rig") or header.add or header.correct)


@dataclass
class _Hints:
    request: int
    last_valid_request: int  # Index of the last request that the hints apply to.
    result: result_pb2.FrameResult
    sizes: Sizes  # The image sizes that the server has accepted.


class RegionPlanner:
    """Records a session's requests and responses, and selects the next frame set's regions."""

    def __init__(self, live: bool) -> None:
        self._live = live
        self._response_count = 0
        self._last_change = -1
        self._pending: deque[tuple[Sizes, bool]] = deque()
        self._hints: deque[_Hints] = deque(maxlen=_HINT_LAG)  # Newest first.

    def record_request(self, header: frames_pb2.FrameSet, sizes: Sizes) -> None:
        if _invalidates_hints(header):
            self._last_change = self._response_count + len(self._pending)
        self._pending.append((sizes, header.HasField("rig")))

    def record_response(self, response: service_pb2.TrackResponse) -> None:
        sizes, replaces_rig = self._pending.popleft()
        index = self._response_count
        self._response_count += 1
        if not response.HasField("result"):
            return
        # A live session's step spans the frame sets that it skipped.
        step = index - self._hints[0].request if self._live and self._hints else 1
        if self._hints and not replaces_rig:
            sizes = self._hints[0].sizes | sizes
        self._hints.appendleft(_Hints(index, index + _HINT_STEPS * step, response.result, sizes))

    def is_ready(self) -> bool:
        """Returns whether the response that `plan_regions` needs has arrived."""
        return self._live or len(self._pending) < _HINT_LAG

    def plan_regions(self, header: frames_pb2.FrameSet, sizes: Sizes) -> dict[str, Region]:
        """Returns the next request's regions by camera id. Other cameras send full images."""
        request = self._response_count + len(self._pending)
        usable = (h for h in self._hints if self._live or h.request <= request - _HINT_LAG)
        hints = next(usable, None)
        if not hints or hints.request < self._last_change or request > hints.last_valid_request:
            return {}
        if _invalidates_hints(header):
            return {}
        regions = {}
        for camera in hints.result.cameras:
            size, box = sizes.get(camera.camera), camera.region_hint
            # Cropping an image of the wrong size would hide the mismatch from the server.
            if size and size == hints.sizes.get(camera.camera):
                x, width = _align_to_blocks(box.x, box.width, size[0])
                y, height = _align_to_blocks(box.y, box.height, size[1])
                regions[camera.camera] = (x, y, width, height)
        return regions
