"""Groups the pictures of several videos into frame sets."""

import math
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace

from ._frames import FrameSet
from ._packet_timeline import LIVE_FORMATS
from ._pyav import Demuxer, TimedVideo, VideoSource, read_video
from ._video import merge_dropped_video

# The first frame set waits this long for a camera's first key frame.
_START_TIMEOUT_S = 10
# The packets that were buffered while the cameras were opened are read within this time.
_WARM_UP_S = 0.3
# A later frame set waits this long for the other cameras, except those that have stalled.
_GROUPING_TIMEOUT_S = 0.1
_STALL_TIMEOUT_S = 0.5
# The picture with the least delay in this window gives the offset from a camera's timestamps to
# the client's clock. The offset so follows clock drift, and gaps that the timestamps do not show.
_CLOCK_WINDOW_S = 2
_JOIN_TIMEOUT_S = 2


def read_videos(
    sources: Mapping[str, VideoSource], *, live: bool | None = None
) -> Generator[FrameSet, None, None]:
    """Yields frame sets of H.264 or H.265 packets with capture times, until all sources have ended.

    Args:
        sources: By camera id, the result of PyAV's `av.open`, or the packets of its `demux`.
        live: If False, the videos start at the same instant, and every picture is yielded. If True,
            each is read on a thread of its own and timed by its arrival, and a frame set has the
            latest pictures. By default, it is True if a source is an RTSP or RTP container.
    """
    if not isinstance(sources, Mapping):
        raise TypeError('sources must be a mapping by camera id, such as {"cam1": av.open(path)}')
    if live is None:
        demuxers = (source for source in sources.values() if isinstance(source, Demuxer))
        live = any(demuxer.format.name in LIVE_FORMATS for demuxer in demuxers)
    videos = {camera: _read_camera(camera, source) for camera, source in sources.items()}
    return _LiveReader(videos).read_frame_sets() if live else _group_by_timestamp(videos)


def _read_camera(camera: str, source: VideoSource) -> Iterator[TimedVideo]:
    try:
        yield from read_video(source)
    except (TypeError, ValueError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"camera '{camera}': {error}") from error


def _make_frame_set(pictures: Mapping[str, TimedVideo]) -> FrameSet:
    return FrameSet(
        {camera: picture.video for camera, picture in pictures.items()},
        {camera: picture.time_s for camera, picture in pictures.items()},
    )


def _group_by_timestamp(
    videos: Mapping[str, Iterator[TimedVideo]],
) -> Generator[FrameSet, None, None]:
    heads = {camera: next(video) for camera, video in videos.items()}
    while heads:
        end_s = min(head.time_s + head.interval_s / 2 for head in heads.values())
        pictures = {camera: head for camera, head in heads.items() if head.time_s <= end_s}
        yield _make_frame_set(pictures)
        for camera in pictures:
            if head := next(videos[camera], None):
                heads[camera] = head
            else:
                del heads[camera]


@dataclass
class _LiveCamera:
    latest: TimedVideo | None = None  # It also has the packets of the unread pictures before it.
    arrival_s: float = -math.inf
    ended: bool = False


class _LiveReader:
    def __init__(self, videos: Mapping[str, Iterator[TimedVideo]]) -> None:
        self._videos = videos
        self._lock = threading.Condition()
        self._cameras = {camera: _LiveCamera() for camera in videos}
        self._error: Exception | None = None
        self._stopped = False

    def read_frame_sets(self) -> Generator[FrameSet, None, None]:
        threads = [
            threading.Thread(target=self._run, args=[camera], name="epipole camera", daemon=True)
            for camera in self._videos
        ]
        for thread in threads:
            thread.start()
        try:
            with self._lock:
                self._lock.wait_for(lambda: self._has_all_pictures(math.inf), _START_TIMEOUT_S)
            time.sleep(_WARM_UP_S)
            while pictures := self._take_pictures():
                yield _make_frame_set(pictures)
        finally:
            # The caller may close the containers next.
            self._stopped = True
            deadline_s = time.monotonic() + _JOIN_TIMEOUT_S
            for thread in threads:
                thread.join(max(0, deadline_s - time.monotonic()))

    def _has_all_pictures(self, stall_timeout_s: float) -> bool:
        now_s = time.monotonic()
        return self._error is not None or all(
            camera.latest or camera.ended or now_s - camera.arrival_s > stall_timeout_s
            for camera in self._cameras.values()
        )

    def _take_pictures(self) -> dict[str, TimedVideo]:
        """Returns no picture only if all videos have ended."""
        cameras = self._cameras.values()
        with self._lock:
            self._lock.wait_for(
                lambda: (
                    self._error or any(c.latest for c in cameras) or all(c.ended for c in cameras)
                )
            )
            self._lock.wait_for(
                lambda: self._has_all_pictures(_STALL_TIMEOUT_S), _GROUPING_TIMEOUT_S
            )
            if self._error:
                raise self._error
            pictures = {name: c.latest for name, c in self._cameras.items() if c.latest}
            for camera in cameras:
                camera.latest = None
            return pictures

    def _run(self, name: str) -> None:
        camera, error = self._cameras[name], None
        try:
            self._read_pictures(camera, self._videos[name])
        except Exception as failure:  # noqa: BLE001 - It is raised in the caller's thread.
            error = failure
        with self._lock:
            camera.ended, self._error = True, self._error or error
            self._lock.notify()

    def _read_pictures(self, camera: _LiveCamera, pictures: Iterator[TimedVideo]) -> None:
        window: deque[tuple[float, float]] = deque()  # Arrival times and offsets.
        for picture in pictures:
            if self._stopped:
                return
            arrival_s = time.monotonic()
            window.append((arrival_s, arrival_s - picture.time_s))
            while window[0][0] < arrival_s - _CLOCK_WINDOW_S:
                window.popleft()
            offset_s = min(offset_s for _, offset_s in window)
            with self._lock:
                unread = camera.latest.video if camera.latest else None
                video = merge_dropped_video(unread, picture.video)
                camera.latest = replace(picture, video=video, time_s=picture.time_s + offset_s)
                camera.arrival_s = arrival_s
                self._lock.notify()
