"""Metadata of sessions and models. service.proto describes each field in full."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ._results import Result, result_from_proto
from ._rig import Rig, rig_from_proto
from .v1 import service_pb2


class Area(NamedTuple):
    """A rectangle on the ground plane, in metres."""

    min_x: float
    min_y: float
    max_x: float
    max_y: float


@dataclass(frozen=True)
class Opened:
    session_id: str
    model: str
    max_in_flight: int
    idle_timeout_s: float
    last_frame: int | None  # The last frame tracked before this stream opened.
    area: Area | None  # In people mode.


@dataclass(frozen=True)
class Checkpoint:
    """The state that `Client.resume` needs to resume a session. It can be pickled."""

    session_id: str
    snapshot: bytes = field(repr=False)
    generation: int
    live: bool


@dataclass(frozen=True)
class SessionInfo:
    session_id: str
    model: str
    people: bool
    live: bool
    targets: list[str]
    tracked_frames: int
    skipped_frames: int
    rejected_frames: int
    detached: bool  # The session is in the store, without a client.


@dataclass(frozen=True)
class SessionList:
    sessions: list[SessionInfo]  # In order of id.
    partial: bool  # A server or the store did not respond.


@dataclass(frozen=True)
class SessionDetails:
    info: SessionInfo
    rig: Rig
    latest_result: Result | None


@dataclass(frozen=True)
class Model:
    name: str
    description: str
    precision: str
    people: bool


def opened_from_proto(proto: service_pb2.SessionOpened) -> Opened:
    area = proto.area
    return Opened(
        proto.session_id,
        proto.model,
        proto.max_in_flight,
        proto.idle_timeout_s,
        proto.last_frame if proto.HasField("last_frame") else None,
        Area(area.min_x, area.min_y, area.max_x, area.max_y) if proto.HasField("area") else None,
    )


def info_from_proto(proto: service_pb2.SessionInfo) -> SessionInfo:
    return SessionInfo(
        proto.session_id,
        proto.model,
        proto.mode == service_pb2.MODE_PEOPLE,
        proto.delivery == service_pb2.DELIVERY_LIVE,
        list(proto.targets),
        proto.tracked_frames,
        proto.skipped_frames,
        proto.rejected_frames,
        proto.detached,
    )


def details_from_proto(proto: service_pb2.GetSessionResponse) -> SessionDetails:
    latest = result_from_proto(proto.latest_result) if proto.HasField("latest_result") else None
    return SessionDetails(info_from_proto(proto.session), rig_from_proto(proto.rig), latest)


def model_from_proto(proto: service_pb2.ModelInfo) -> Model:
    people = proto.mode == service_pb2.MODE_PEOPLE
    return Model(proto.name, proto.description, proto.precision, people)
