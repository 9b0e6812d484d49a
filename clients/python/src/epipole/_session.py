import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from typing import ClassVar, final

import numpy as np
from grpc import StatusCode
from numpy.typing import ArrayLike

from ._errors import Error, rejected_from_proto
from ._frames import Frames, FrameSet
from ._regions import Sizes
from ._results import Result, Skipped, result_from_proto
from ._rig import Rig, rig_to_proto
from ._serialisation import FrameSerialiser, VideoFrames, get_image_sizes, get_video_frames
from ._session_info import Checkpoint, Opened, opened_from_proto
from ._stream_worker import StreamWorker
from ._sync import AsyncWaiter, BlockingWaiter, Waiter, make_blocking, make_generator, run_blocking
from .v1 import frames_pb2, rig_pb2, service_pb2

_MAX_UNREAD_RESPONSES = 16384
_MAX_LIVE_IN_FLIGHT = 2  # Keeps the server busy; more would only add latency.


def _boxes_to_proto(target: str, boxes: Mapping[str, ArrayLike]) -> frames_pb2.TargetBoxes:
    if not isinstance(boxes, Mapping):
        raise TypeError('boxes must be a mapping such as {"cam1": (x, y, width, height)}')
    proto = frames_pb2.TargetBoxes(id=target)
    for camera, box in boxes.items():
        numbers = np.asarray(box, float).ravel().tolist()
        if len(numbers) != 4:
            raise ValueError(f"camera '{camera}': the box {numbers} must be x, y, width, height")
        x, y, width, height = numbers
        proto.boxes[camera].CopyFrom(rig_pb2.Box(x=x, y=y, width=width, height=height))
    return proto


async def _iterate_async(
    items: Iterable[Frames | FrameSet] | AsyncIterable[Frames | FrameSet],
) -> AsyncGenerator[Frames | FrameSet, None]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


class BaseSession:
    _waiter: ClassVar[Waiter]

    def __init__(self, worker: StreamWorker, serialiser: FrameSerialiser) -> None:
        self._worker = worker
        self._serialiser = serialiser
        self._changes: list[frames_pb2.FrameSet] = []  # For the next frame set.
        self._next_number: int | None = None
        weakref.finalize(self, worker.cancel)

    @property
    def info(self) -> Opened:
        """The session's metadata from the current server. The id never changes."""
        assert self._worker.info is not None
        return opened_from_proto(self._worker.info)

    def checkpoint(self) -> Checkpoint:
        """Returns the latest checkpoint, for `Client.resume`. It may be a second older than the
        last response, and remains available after the session has failed."""
        worker = self._worker
        with worker.lock:
            resume, snapshot = worker.first_request.resume, worker.snapshot
            return Checkpoint(resume.session_id, snapshot, resume.epoch.generation, worker.live)

    def add(self, target: str, boxes: Mapping[str, ArrayLike]) -> None:
        """Starts a target in the next frame set: x, y, width and height, for at least one camera."""
        self._queue_change(frames_pb2.FrameSet(add=[_boxes_to_proto(target, boxes)]))

    def correct(self, target: str, boxes: Mapping[str, ArrayLike]) -> None:
        """Corrects a target's boxes in the next frame set. Those cameras take a new template."""
        self._queue_change(frames_pb2.FrameSet(correct=[_boxes_to_proto(target, boxes)]))

    def remove(self, target: str) -> None:
        """Stops tracking a target, from the next frame set on."""
        self._queue_change(frames_pb2.FrameSet(remove=[target]))

    def set_rig(self, rig: Rig) -> None:
        """Replaces the rig in the next frame set. Cameras that keep their id keep templates."""
        self._queue_change(frames_pb2.FrameSet(rig=rig_to_proto(rig)))

    def has_answer(self) -> bool:
        """Returns whether `receive` would return without waiting."""
        with self._worker.lock:
            return bool(self._worker.log.responses) or self._worker.ended

    def abort(self) -> None:
        """Cancels the stream without finishing the session, so a store keeps it for `resume`."""
        self._worker.cancel()

    async def _track(self, frames: Frames | FrameSet) -> Result:
        """Sends a frame set and waits for its result. No earlier response may be unread.

        Raises Rejected, which the session survives, or Error.
        """
        self._require_no_pending_responses()
        await self._send(frames)
        result = await self._receive()
        if not isinstance(result, Result):
            raise Error(StatusCode.FAILED_PRECONDITION, "another caller received the response")
        return result

    async def _track_all(
        self, frame_sets: Iterable[Frames | FrameSet] | AsyncIterable[Frames | FrameSet]
    ) -> AsyncGenerator[Result, None]:
        """Yields results while later frame sets are in flight. Skipped frame sets yield nothing."""
        pending = self._worker.log.pending
        async for frames in _iterate_async(frame_sets):
            await self._send(frames)
            while self._has_unread() or (self._worker.live and len(pending) >= _MAX_LIVE_IN_FLIGHT):
                if isinstance(response := await self._receive(), Result):
                    yield response
        while self._has_unread(or_pending=True):
            if isinstance(response := await self._receive(), Result):
                yield response

    async def _send(self, frames: Frames | FrameSet) -> int:
        """Sends a copy of the frames without waiting for the response, and returns their number.

        A lossless session blocks while its window is full; a live session skips older frame sets.
        """
        frame_set = frames if isinstance(frames, FrameSet) else FrameSet(frames)
        sizes, videos = get_image_sizes(frame_set), get_video_frames(frame_set)
        worker, use_regions = self._worker, self._serialiser.regions
        await self._wait_for_capacity(use_regions=use_regions)
        header = frames_pb2.FrameSet(number=self._get_frame_number(frame_set))
        with worker.lock:
            changes = list(self._changes)
            for change in changes:
                if change.HasField("rig"):
                    header.ClearField("rig")
                header.MergeFrom(change)
            regions = worker.log.regions.plan_regions(header, sizes) if use_regions else {}
        serialise = self._serialiser.serialise
        request = await self._waiter.call(lambda: serialise(header, frame_set, regions))
        with worker.lock:
            self._enqueue(request, header, sizes, videos)
            del self._changes[: len(changes)]
        self._next_number = header.number + 1
        return header.number

    async def _receive(self) -> Result | Skipped | None:
        """Waits for the next response. Returns None once the session has finished.

        Raises Rejected, which the session survives, or Error.
        """
        response = await self._wait_for_response()
        if response is None:
            return None
        if response.HasField("rejected"):
            raise rejected_from_proto(response.rejected)
        if response.HasField("result"):
            return result_from_proto(response.result)
        if response.HasField("skipped"):
            return Skipped(response.skipped.frame)
        return await self._receive()  # Discards the response to an interrupted `snapshot`.

    async def _snapshot(self) -> bytes:
        """Returns the session's serialised state. No earlier response may be unread."""
        self._require_no_pending_responses()
        request = service_pb2.TrackRequest(snapshot=service_pb2.TakeSnapshot())
        with self._worker.lock:
            self._enqueue(request.SerializeToString(), None, {}, {})
        response = await self._wait_for_response()
        if response is None or not response.HasField("snapshot"):
            raise Error(StatusCode.FAILED_PRECONDITION, "another caller received the response")
        with self._worker.lock:
            snapshot, self._worker.requested_snapshot = self._worker.requested_snapshot, b""
        return snapshot

    async def _close(self) -> None:
        """Finishes the session and waits for pending responses, which `receive` still returns."""
        worker = self._worker
        with worker.lock:
            had_ended, worker.closed = worker.ended, True
            worker.notify()
        await self._waiter.wait_until(worker, lambda: worker.ended)
        if worker.error and not worker.is_cancelled() and (worker.log.pending or not had_ended):
            raise worker.error

    async def _exit_context(self, failed: bool) -> None:
        try:
            if not failed:
                await self._close()
        finally:
            self.abort()

    def _queue_change(self, change: frames_pb2.FrameSet) -> None:
        with self._worker.lock:
            self._changes.append(change)

    def _get_frame_number(self, frames: FrameSet) -> int:
        if frames.number is not None:
            return frames.number
        if self._next_number is not None:
            return self._next_number
        last_frame = self.info.last_frame
        return 0 if last_frame is None else last_frame + 1

    def _has_unread(self, or_pending: bool = False) -> bool:
        with self._worker.lock:
            return bool(self._worker.log.responses or (or_pending and self._worker.log.pending))

    def _require_no_pending_responses(self) -> None:
        if self._has_unread(or_pending=not self._worker.ended):
            raise Error(
                StatusCode.FAILED_PRECONDITION, "receive the responses to earlier frames first"
            )

    async def _wait_for_capacity(self, use_regions: bool) -> None:
        worker = self._worker

        def has_capacity() -> bool:
            has_hints = not use_regions or worker.log.regions.is_ready()
            return has_hints and worker.log.has_capacity(worker.window_size)

        await self._waiter.wait_until(
            worker, lambda: worker.ended or worker.closed or has_capacity()
        )

    def _enqueue(
        self, request: bytes, header: frames_pb2.FrameSet | None, sizes: Sizes, videos: VideoFrames
    ) -> None:
        """Appends `request` to the replay log. The caller must hold the worker's lock."""
        worker = self._worker
        if worker.error:
            raise worker.error
        if worker.closed:
            raise Error(StatusCode.FAILED_PRECONDITION, "the session is closed")
        if len(worker.log.responses) >= _MAX_UNREAD_RESPONSES:
            raise Error(StatusCode.FAILED_PRECONDITION, "too many unread responses; call receive")
        worker.log.add_request(request, header, sizes, videos)
        worker.notify()

    async def _wait_for_response(self) -> service_pb2.TrackResponse | None:
        worker = self._worker
        while True:
            await self._waiter.wait_until(worker, lambda: worker.log.responses or worker.ended)
            with worker.lock:
                if worker.log.responses:
                    return worker.log.responses.popleft()
                if worker.error:
                    raise worker.error
                if worker.ended:
                    return None


@final
class Session(BaseSession):
    """One tracking session, which fails over to another server automatically.

    One thread may send while another receives. A `with` block closes it or, on an exception, aborts.
    """

    _waiter = BlockingWaiter()
    track = make_blocking(BaseSession._track)
    track_all = make_generator(BaseSession._track_all)
    send = make_blocking(BaseSession._send)
    receive = make_blocking(BaseSession._receive)
    snapshot = make_blocking(BaseSession._snapshot)
    close = make_blocking(BaseSession._close)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, exc_type: type[BaseException] | None, *_: object) -> None:
        run_blocking(self._exit_context(failed=exc_type is not None))


@final
class AsyncSession(BaseSession):
    """`Session` for asyncio. One task may send while another receives."""

    _waiter = AsyncWaiter()
    track = BaseSession._track
    track_all = BaseSession._track_all
    send = BaseSession._send
    receive = BaseSession._receive
    snapshot = BaseSession._snapshot
    close = BaseSession._close

    async def __aenter__(self) -> "AsyncSession":
        return self

    async def __aexit__(self, exc_type: type[BaseException] | None, *_: object) -> None:
        await self._exit_context(failed=exc_type is not None)
