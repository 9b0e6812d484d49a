import itertools
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

import grpc
from google.protobuf.message import Message
from grpc import StatusCode

from ._dialer import SERVICE, Backoff, Dialer, FilePath, Move, Tls
from ._errors import Error
from ._results import Watched, result_from_proto
from ._rig import Rig, rig_to_proto
from ._serialisation import FrameSerialiser
from ._session import AsyncSession, BaseSession, Session
from ._session_info import (
    Checkpoint,
    Model,
    SessionDetails,
    SessionList,
    details_from_proto,
    info_from_proto,
    model_from_proto,
)
from ._stream_worker import StreamWorker
from ._sync import make_blocking, make_generator
from .v1 import result_pb2, rig_pb2, service_pb2

S = TypeVar("S", bound=BaseSession)

_UNARY_TIMEOUT_S = 10


def _get_delivery(live: bool) -> service_pb2.Delivery:
    return service_pb2.DELIVERY_LIVE if live else service_pb2.DELIVERY_LOSSLESS


class BaseClient(Generic[S]):
    _session_type: type[S]

    def __init__(
        self,
        addresses: str | Sequence[str] = "127.0.0.1:50051",
        *,
        tls: Tls | None = None,
        token: str | None = None,
        token_file: FilePath | None = None,
        insecure: bool = False,
        failover: bool = True,
        open_timeout_s: float = 5,
        reconnect_timeout_s: float = 60,
        stall_timeout_s: float = 3,
        on_move: Callable[[Move], object] | None = None,
    ) -> None:
        """Stores the options. No connection is made until the first call.

        Args:
            addresses: HOST:PORT of servers or load balancers, tried round-robin.
            token_file: A file to use instead of `token`. It is read for each connection.
            insecure: Allows a token without TLS.
            failover: Whether a session resumes on another server. If False, no frame is retained.
            open_timeout_s: Time limit for retries. Every address is tried at least once.
            reconnect_timeout_s: Time limit for resuming a session after its server has failed.
            stall_timeout_s: A stream fails if no message arrives for this long. A busy server
                sends heartbeats.
            on_move: Called after a failover, on the stream's thread: must not wait for the session.
        """
        address_list = addresses.split(",") if isinstance(addresses, str) else addresses
        self._waiter = self._session_type._waiter
        self._dialer = Dialer(
            tuple(address.strip() for address in address_list),
            tls,
            token,
            token_file,
            insecure,
            failover,
            open_timeout_s,
            reconnect_timeout_s,
            stall_timeout_s,
            on_move,
        )

    async def _open(
        self,
        rig: Rig,
        *,
        people: bool = False,
        area: Sequence[float] | None = None,
        model: str = "",
        live: bool = False,
        consensus: bool = True,
        views_per_step: int = 0,
        ground_scores: bool = False,
        max_coasting_s: float | None = None,
        max_track_age_s: float | None = None,
        confirmation_probability: float | None = None,
        jpeg_quality: int | None = None,
        regions: bool = False,
        rgb: bool = False,
    ) -> S:
        """Starts a session without targets.

        Args:
            people: Tracks all people on the ground plane, instead of objects given by boxes.
            area: Where people are reported: min_x, min_y, max_x and max_y, in metres.
            model: A name from `list_models`; by default the server's first for the mode.
            live: Skips old frame sets under overload. If False, `send` blocks instead.
            consensus: If False, each camera tracks independently.
            views_per_step: Maximum number of views inferred per target and step. 0 means all.
            ground_scores: Requests bird's-eye-view score maps, if the model produces them.
            max_coasting_s: How long an unobserved object coasts before it is lost; 1 by default.
            max_track_age_s: How long an undetected person keeps their id; 5 by default.
            confirmation_probability: Existence probability to report a person; 0.88 by default.
            jpeg_quality: Sends arrays as JPEG of this quality, from 1 to 100, instead of raw.
            regions: Sends only the image regions that the server's hints request.
            rgb: Colour arrays are RGB instead of OpenCV's BGR.
        """
        open_request = service_pb2.OpenSession(
            rig=rig_to_proto(rig),
            mode=service_pb2.MODE_PEOPLE if people else service_pb2.MODE_OBJECTS,
            model=model,
            delivery=_get_delivery(live),
            no_consensus=not consensus,
            views_per_step=views_per_step,
            ground_scores=ground_scores,
            lifecycle=result_pb2.TrackLifecycle(
                max_coasting_s=max_coasting_s,
                max_track_age_s=max_track_age_s,
                confirmation_probability=confirmation_probability,
            ),
        )
        if area is not None:
            x0, y0, x1, y1 = area
            open_request.area.CopyFrom(rig_pb2.GroundArea(min_x=x0, min_y=y0, max_x=x1, max_y=y1))
        request = service_pb2.TrackRequest(open=open_request)
        return await self._start_session(request, FrameSerialiser(jpeg_quality, regions, rgb))

    async def _resume(
        self,
        source: str | bytes | Checkpoint,
        *,
        live: bool | None = None,
        jpeg_quality: int | None = None,
        regions: bool = False,
        rgb: bool = False,
    ) -> S:
        """Resumes a session from its id (read from the store), a checkpoint or a snapshot. An id or
        a checkpoint takes the session over from its current client; a snapshot creates a copy.

        The other arguments are those of `open`. `live` defaults to the checkpoint's, or False.
        """
        resume, snapshot = service_pb2.ResumeSession(), b""
        if isinstance(source, Checkpoint):
            resume.session_id = source.session_id
            resume.epoch.generation = source.generation
            snapshot = source.snapshot
            live = source.live if live is None else live
        elif isinstance(source, str):
            resume.session_id = source
        elif isinstance(source, bytes):
            snapshot = source
        else:
            raise TypeError(f"source is {type(source).__name__}; expected str, bytes or Checkpoint")
        resume.delivery = _get_delivery(bool(live))
        request = service_pb2.TrackRequest(resume=resume)
        serialiser = FrameSerialiser(jpeg_quality, regions, rgb)
        return await self._start_session(request, serialiser, snapshot)

    async def _watch(self, session_id: str) -> AsyncGenerator[Watched, None]:
        """Yields a session's results, from the first iteration until it ends."""
        dialer = self._dialer
        request = service_pb2.WatchRequest(session_id=session_id).SerializeToString()
        backoff = Backoff(dialer, dialer.open_timeout_s)
        last_frame = -1
        for attempt in itertools.count():
            start, previous_frame = time.monotonic(), last_frame
            try:
                with dialer.dial(attempt) as (channel, metadata):
                    watch: grpc.UnaryStreamMultiCallable[bytes, bytes]
                    watch = channel.unary_stream(SERVICE + "Watch")
                    call = watch(request, metadata=metadata)
                    while message := await self._waiter.call(partial(next, call, None)):
                        response = service_pb2.WatchResponse.FromString(message)
                        if response.result.frame > last_frame:  # Otherwise it is a replay.
                            last_frame = response.result.frame
                            yield Watched(result_from_proto(response.result), response.missed)
                return
            except Error as failure:
                was_long_lived = time.monotonic() - start > 3 * _UNARY_TIMEOUT_S
                if dialer.failover and (last_frame > previous_frame or was_long_lived):
                    backoff = Backoff(dialer, dialer.reconnect_timeout_s)
                await self._back_off_or_raise(failure, backoff)

    async def _list_sessions(self) -> SessionList:
        """Returns the caller's sessions, merged across all addresses."""
        request = service_pb2.ListSessionsRequest()
        address_count = len(self._dialer.addresses)
        responses = [await self._call("ListSessions", request)] if address_count == 1 else []
        for attempt in range(len(responses), address_count):
            try:
                responses.append(await self._call_once(attempt, "ListSessions", request))
            except Error:
                if not responses and attempt == address_count - 1:
                    raise
        lists = [service_pb2.ListSessionsResponse.FromString(response) for response in responses]
        by_id = {info.session_id: info for listed in lists for info in listed.sessions}
        incomplete = len(lists) < address_count or any(listed.partial for listed in lists)
        return SessionList([info_from_proto(by_id[key]) for key in sorted(by_id)], incomplete)

    async def _get_session(self, session_id: str) -> SessionDetails:
        """Returns one session, with its rig and latest result."""
        request = service_pb2.GetSessionRequest(session_id=session_id)
        response = await self._call("GetSession", request)
        return details_from_proto(service_pb2.GetSessionResponse.FromString(response))

    async def _delete_session(self, session_id: str) -> None:
        """Ends a session permanently. Its client gets an Error with the code ABORTED."""
        await self._call("DeleteSession", service_pb2.DeleteSessionRequest(session_id=session_id))

    async def _list_models(self) -> list[Model]:
        """Returns the server's models. The first of each mode is that mode's default."""
        message = await self._call("ListModels", service_pb2.ListModelsRequest())
        response = service_pb2.ListModelsResponse.FromString(message)
        return list(map(model_from_proto, response.models))

    async def _start_session(
        self, request: service_pb2.TrackRequest, serialiser: FrameSerialiser, snapshot: bytes = b""
    ) -> S:
        worker = StreamWorker(self._dialer, request, snapshot)
        try:
            await self._waiter.wait_until(worker, lambda: worker.info is not None or worker.ended)
        except BaseException:
            worker.cancel()
            raise
        if worker.info is None and worker.error:
            raise worker.error
        return self._session_type(worker, serialiser)

    async def _call_once(self, attempt: int, method: str, request: Message) -> bytes:
        def call() -> bytes:
            with self._dialer.dial(attempt) as (channel, metadata):
                unary: grpc.UnaryUnaryMultiCallable[bytes, bytes]
                unary = channel.unary_unary(SERVICE + method)
                return unary(request.SerializeToString(), _UNARY_TIMEOUT_S, metadata)

        return await self._waiter.call(call)

    async def _call(self, method: str, request: Message) -> bytes:
        backoff = Backoff(self._dialer, self._dialer.open_timeout_s)
        attempt = 0
        while True:
            try:
                return await self._call_once(attempt, method, request)
            except Error as failure:
                await self._back_off_or_raise(failure, backoff)
            attempt += 1

    async def _back_off_or_raise(self, failure: Error, backoff: Backoff) -> None:
        # Without a store, only one server knows a session.
        try_next = failure.code is StatusCode.NOT_FOUND and backoff.in_first_round()
        if not (failure.is_transient or failure.code is StatusCode.DEADLINE_EXCEEDED or try_next):
            raise failure
        delay_s = backoff.get_next_delay_s()
        if delay_s is None:
            raise failure
        await self._waiter.call(lambda: time.sleep(delay_s))


class Client(BaseClient[Session]):
    """A client of Epipole's servers. It is thread-safe, and its sessions may outlive it."""

    _session_type = Session
    open = make_blocking(BaseClient[Session]._open)
    resume = make_blocking(BaseClient[Session]._resume)
    watch = make_generator(BaseClient._watch)
    list_sessions = make_blocking(BaseClient._list_sessions)
    get_session = make_blocking(BaseClient._get_session)
    delete_session = make_blocking(BaseClient._delete_session)
    list_models = make_blocking(BaseClient._list_models)


class AsyncClient(BaseClient[AsyncSession]):
    """`Client` for asyncio. It is not bound to an event loop."""

    _session_type = AsyncSession
    open = BaseClient[AsyncSession]._open
    resume = BaseClient[AsyncSession]._resume
    watch = BaseClient._watch
    list_sessions = BaseClient._list_sessions
    get_session = BaseClient._get_session
    delete_session = BaseClient._delete_session
    list_models = BaseClient._list_models
