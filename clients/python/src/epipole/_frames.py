"""The input types of a session."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike, NDArray

from ._video import Video


@dataclass(frozen=True, eq=False)
class Detections:
    """Person detections in one image: rows of x, y, width, height in pixels; scores in [0, 1]."""

    boxes: ArrayLike
    scores: ArrayLike | None = None


# A grey or colour uint8 array, JPEG or PNG bytes, video, detections, or None for a missed frame.
Frame: TypeAlias = NDArray[Any] | bytes | Video | Detections | None
# By camera id.
Frames: TypeAlias = Mapping[str, Frame]


@dataclass(frozen=True, eq=False)
class FrameSet:
    """Frames with their capture times and frame number.

    `time_s` is one capture time, or one per camera id, on any shared clock. Without it, the time is
    `number` divided by the rig's `fps`. `number` defaults to the previous number plus one.
    """

    frames: Frames
    time_s: float | Mapping[str, float] | None = None
    number: int | None = None


class Capture(Protocol):
    """The part of `cv2.VideoCapture` that `read_captures` uses."""

    def isOpened(self) -> bool: ...
    def grab(self) -> bool: ...
    def retrieve(self) -> tuple[bool, Any]: ...


def read_captures(captures: Mapping[str, Capture]) -> Iterator[dict[str, NDArray[Any]]]:
    """Yields the next image of each capture, by camera id, until all captures have ended."""
    for camera, capture in captures.items():
        if not capture.isOpened():
            raise ValueError(f"camera '{camera}': its capture is not open; check its path or URL")
    # All are grabbed before any is decoded, so that they are close in time.
    while grabbed := [camera for camera, capture in captures.items() if capture.grab()]:
        decoded = {camera: captures[camera].retrieve() for camera in grabbed}
        yield {camera: image for camera, (ok, image) in decoded.items() if ok}
