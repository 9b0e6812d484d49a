"""Runs a session's stream, and reconnects and replays, as clients/cpp/stream_worker.cc does."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import grpc
from grpc import StatusCode

from ._dialer import SERVICE, Backoff, Dialer, Metadata, Move
from ._errors import Error
from ._replay_log import ReplayLog
from ._snapshot_transfer import SnapshotTransfer
from ._sync import Monitor
from .v1 import service_pb2

_LIVE_WINDOW = 256
# Limits the number of servers that one frame set can crash.
_MAX_CONSECUTIVE_FAILURES = 4
# The stall timeout is extended by the transfer time of a snapshot or a chunk at this bandwidth.
_MIN_BYTES_PER_SECOND = 1e6

logger = logging.getLogger("epipole")


@dataclass
class _StreamState:
    opened: bool = False
    handed_off: bool = False  # A healthy server handed the session off.
    deadline: float = math.inf  # Monotonic time by which the next message must arrive.
    stalled: bool = False
    transfer: SnapshotTransfer = field(default_factory=SnapshotTransfer)
    cancel: Callable[[], object] = lambda: None
    finished: threading.Event = field(default_factory=threading.Event)


class StreamWorker(Monitor):
    """The stream's thread. `lock` guards the public fields, which the session's caller shares."""

    def __init__(self, dialer: Dialer, request: service_pb2.TrackRequest, snapshot: bytes) -> None:
        super().__init__()
        self.live = service_pb2.DELIVERY_LIVE in (request.open.delivery, request.resume.delivery)
        self.log = ReplayLog(self.live, keeps_requests=dialer.failover)
        self.first_request = request  # Opens the next stream, together with `snapshot`.
        # Snapshots are kept outside messages, because they may exceed protobuf's limit of 2 GiB.
        self.snapshot = snapshot
        self.requested_snapshot = b""  # The content of the latest `snapshot` response.
        self.info: service_pb2.SessionOpened | None = None
        self.closed = False
        self.ended = False
        self.error: Error | None = None

        self._dialer = dialer
        self._stream = _StreamState()
        self._cancelled = threading.Event()
        self._has_store = False
        self._consecutive_failures = 0
        self._stall_timeout_s = dialer.stall_timeout_s
        self._last_failure: tuple[Error, float] | None = None  # The cause and its monotonic time.
        # Each client has its own owner id, so attempts are never compared between clients.
        if request.resume.session_id:
            request.resume.epoch.owner = secrets.token_hex(16)
            request.resume.epoch.generation += request.resume.epoch.generation > 0
        threading.Thread(target=self._run, name="epipole session", daemon=True).start()

    @property
    def window_size(self) -> int:
        """The maximum number of requests in flight."""
        return _LIVE_WINDOW if self.live else max(1, self.info.max_in_flight if self.info else 0)

    def cancel(self) -> None:
        self._cancelled.set()
        self._stream.cancel()

    def is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    def _is_complete(self) -> bool:
        return self.closed and not self.log.pending

    def _run(self) -> None:
        error = None
        try:
            self._run_with_retries()
        except Error as failure:
            error = failure
        except Exception as failure:  # noqa: BLE001 - Otherwise the caller would block forever.
            error = Error(StatusCode.INTERNAL, f"the client failed: {failure!r}")
            error.__cause__ = failure
        with self.lock:
            if error and not (self._is_complete() and error.is_transient):
                self.error = error
            self.ended = True
            self.notify()

    def _may_retry(self, failure: Error) -> bool:
        if self.info is None:
            return failure.is_transient
        if not self._dialer.failover:
            return False
        # An open session is never rejected for capacity: the code means an oversized message.
        if self._stream.opened:
            return failure.is_transient and failure.code is not StatusCode.RESOURCE_EXHAUSTED
        # Servers differ during a rollout, so another may accept what this one rejected.
        return failure.code is not StatusCode.ABORTED

    def _run_with_retries(self) -> None:
        backoff = Backoff(self._dialer, self._dialer.open_timeout_s)
        attempt = 0
        delay_s: float | None = 0
        while not self._cancelled.wait(delay_s):
            try:
                return self._run_attempt(attempt, has_other_servers=backoff.in_first_round())
            except Error as error:
                failure = error
            if self.is_cancelled():
                break
            if not self._may_retry(failure):
                raise failure
            attempt += 1
            if self._stream.opened:
                self._consecutive_failures += not self._stream.handed_off
                if self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES:
                    message = f"servers in a row failed on the same frames; {failure}"
                    raise Error(failure.code, f"{_MAX_CONSECUTIVE_FAILURES} {message}")
                self._last_failure = (failure, time.monotonic())
                backoff, delay_s = Backoff(self._dialer, self._dialer.reconnect_timeout_s), 0
            elif (delay_s := backoff.get_next_delay_s()) is None:
                if self.info is None:
                    raise failure
                message = f"no server resumed the session in {self._dialer.reconnect_timeout_s} s"
                raise Error(StatusCode.UNAVAILABLE, f"{message}; {failure}")
            with self.lock:
                if self._is_complete():
                    # Only the store's record remains: try each address once, without a replay.
                    if not self._has_store or not backoff.in_first_round():
                        return
                    self.log.checkpoint()
                self.log.rewind()
                self.notify()
        raise Error(StatusCode.CANCELLED, "the session was aborted")

    def _build_first_request(self, has_other_servers: bool, may_upload: bool) -> bytes:
        request = service_pb2.TrackRequest()
        with self.lock:
            if self.first_request.resume.session_id:
                self.first_request.resume.epoch.attempt += 1
            request.CopyFrom(self.first_request)
            self._stream.transfer.attach_snapshot(request, self.snapshot, may_upload)
        if self._dialer.failover:
            request.failover.has_other_servers = has_other_servers
        return request.SerializeToString()

    def _run_attempt(self, attempt: int, has_other_servers: bool) -> None:
        """Returns only if the session has finished."""
        try:
            return self._run_stream(attempt, has_other_servers, may_upload=True)
        except Error as error:
            # A server that does not support chunks may accept the snapshot in one message.
            is_invalid = error.code is StatusCode.INVALID_ARGUMENT
            if not is_invalid or not self._stream.transfer.can_retry_unchunked():
                raise
        self._run_stream(attempt, has_other_servers, may_upload=False)

    def _run_stream(self, attempt: int, has_other_servers: bool, may_upload: bool) -> None:
        stream = self._stream = _StreamState()
        with self._dialer.dial(attempt) as (channel, metadata):
            try:
                first_request = self._build_first_request(has_other_servers, may_upload)
                self._read_responses(stream, channel, metadata, first_request)
            except grpc.RpcError:
                if not stream.stalled:
                    raise
                if stream.opened:
                    self._stall_timeout_s *= 2  # The next snapshot may need longer.
                raise Error(StatusCode.UNAVAILABLE, "no response within stall_timeout_s") from None
            finally:
                # Cancel first: ending the request iterator would finish the session.
                stream.cancel()
                with self.lock:
                    stream.finished.set()
                    self.notify()
            with self.lock:
                if not self._is_complete():
                    raise Error(StatusCode.UNAVAILABLE, "the stream ended before the last response")

    def _read_responses(
        self, stream: _StreamState, channel: grpc.Channel, metadata: Metadata, first_request: bytes
    ) -> None:
        track: grpc.StreamStreamMultiCallable[bytes, bytes]
        track = channel.stream_stream(SERVICE + "Track")
        call = track(self._generate_requests(stream, first_request), metadata=metadata)
        stream.cancel = call.cancel
        if self.is_cancelled():
            call.cancel()
        self._reset_deadline(stream)
        if self._dialer.failover:
            threading.Thread(target=self._run_watchdog, args=[stream], daemon=True).start()
        for message in call:
            stream.deadline = math.inf
            self._handle_response(stream, service_pb2.TrackResponse.FromString(message))
            self._reset_deadline(stream)

    def _reset_deadline(self, stream: _StreamState) -> None:
        message_bytes = stream.transfer.get_max_message_bytes(len(self.snapshot))
        timeout_s = self._stall_timeout_s + message_bytes / _MIN_BYTES_PER_SECOND
        stream.deadline = time.monotonic() + timeout_s

    def _run_watchdog(self, stream: _StreamState) -> None:
        while (remaining_s := stream.deadline - time.monotonic()) > 0:
            timeout_s = min(remaining_s, self._dialer.stall_timeout_s, threading.TIMEOUT_MAX)
            if stream.finished.wait(timeout_s):
                return
        stream.stalled = True
        stream.cancel()

    def _generate_requests(self, stream: _StreamState, first_request: bytes) -> Iterator[bytes]:
        """gRPC runs this on a thread of its own."""

        def is_finished() -> bool:
            all_sent = stream.opened and self.closed and self.log.all_sent()
            return stream.finished.is_set() or all_sent

        yield first_request
        with self.lock:
            self.lock.wait_for(
                lambda: stream.finished.is_set() or not stream.transfer.is_awaiting_acceptance()
            )
        while not stream.finished.is_set() and (chunk := stream.transfer.take_next_chunk()):
            yield chunk
        while True:
            with self.lock:
                self.lock.wait_for(
                    lambda: is_finished() or (stream.opened and self.log.has_next(self.window_size))
                )
                if is_finished():
                    return
                request = self.log.take_next_request()
            yield request

    def _handle_response(self, stream: _StreamState, response: service_pb2.TrackResponse) -> None:
        kind = response.WhichOneof("response")
        if kind == "snapshot_chunk":
            stream.transfer.add_chunk(response.snapshot_chunk.data)
            return
        opens = kind == "opened" and not stream.opened
        snapshot = stream.transfer.extract_snapshot(response)
        with self.lock:
            if kind == "snapshot":
                self.requested_snapshot, snapshot = snapshot, b""
            if opens:
                self._handle_opened(response.opened)
                stream.opened = True
            elif kind == "upload_accepted":
                stream.transfer.accept_upload()
            elif kind == "handoff":
                stream.handed_off = not response.handoff.device_failed
            elif kind != "heartbeat":
                self._has_store |= response.result.HasField("durable")
                if not self.log.to_replay:
                    self._consecutive_failures = 0
                self.log.record_response(response)
                if snapshot:
                    self._stall_timeout_s = self._dialer.stall_timeout_s
            elif not self.log.to_replay and not self.log.pending:
                self._consecutive_failures = 0
                self._stall_timeout_s = self._dialer.stall_timeout_s
            if snapshot:
                self.snapshot = snapshot
                self.log.checkpoint()
            replay_count = len(self.log.to_replay)
            self.notify()
        if kind == "handoff":
            raise Error(StatusCode.UNAVAILABLE, response.handoff.reason)
        if opens and self._last_failure:
            cause, failed_at = self._last_failure
            self._report_move(Move(cause, time.monotonic() - failed_at, replay_count))

    def _handle_opened(self, info: service_pb2.SessionOpened) -> None:
        self.info = info
        self.log.warning = info.warning or self.log.warning
        delivery = service_pb2.DELIVERY_LIVE if self.live else service_pb2.DELIVERY_LOSSLESS
        resume = service_pb2.ResumeSession(
            session_id=info.session_id, delivery=delivery, epoch=info.epoch
        )
        self.first_request = service_pb2.TrackRequest(resume=resume)

    def _report_move(self, move: Move) -> None:
        logger.info("%s; resumed after %.2f s", move.cause, move.outage_s)
        try:
            if self._dialer.on_move:
                self._dialer.on_move(move)
        except Exception:
            logger.exception("on_move failed")
