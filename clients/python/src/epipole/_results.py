"""The tracking result of a frame set. result.proto describes each field in full."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .v1 import result_pb2, rig_pb2


class Box(NamedTuple):
    """A rectangle in pixels. `x` and `y` are its top-left corner."""

    x: float
    y: float
    width: float
    height: float


class Vector3(NamedTuple):
    x: float
    y: float
    z: float


class Status(enum.Enum):
    UNKNOWN = result_pb2.TRACK_STATUS_UNSPECIFIED  # A value added by a newer server.
    TRACKED = result_pb2.TRACK_STATUS_TRACKED
    COASTING = result_pb2.TRACK_STATUS_COASTING
    LOST = result_pb2.TRACK_STATUS_LOST


class Visibility(enum.Enum):
    UNKNOWN = result_pb2.VISIBILITY_UNSPECIFIED  # A value added by a newer server.
    VISIBLE = result_pb2.VISIBILITY_VISIBLE
    OCCLUDED = result_pb2.VISIBILITY_OCCLUDED
    OUT_OF_VIEW = result_pb2.VISIBILITY_OUT_OF_VIEW
    NO_FRAME = result_pb2.VISIBILITY_NO_FRAME


@dataclass(slots=True)
class View:
    """One target in one camera. An occluded target still has an estimated box."""

    visibility: Visibility
    box: Box | None
    score: float
    inferred: bool  # The view budget skipped this view, so the box is projected.

    @property
    def visible(self) -> bool:
        return self.visibility is Visibility.VISIBLE


@dataclass(slots=True)
class World:
    """An object's centre, or a person's ground-plane position, in metres and seconds."""

    position: Vector3
    velocity: Vector3
    covariance: tuple[float, ...]  # 3x3, row by row.
    ground: tuple[float, float]


@dataclass(slots=True)
class GroundScores:
    """A square bird's-eye-view heatmap of the target's position."""

    first_cell: Vector3
    column_step: Vector3
    row_step: Vector3
    side: int
    data: bytes = field(repr=False)

    @property
    def scores(self) -> NDArray[np.uint8]:
        """The scores, indexed by row and column. 255 is a probability of 1."""
        return np.frombuffer(self.data, np.uint8).reshape(self.side, self.side)


@dataclass(slots=True)
class Target:
    status: Status
    views: dict[str, View]  # By camera id.
    world: World | None  # None while lost, and until two calibrated cameras agree.
    ground_scores: GroundScores | None


@dataclass(slots=True)
class CameraHealth:
    """A camera's consistency with the other cameras over the last few seconds."""

    reprojection_error_px: float | None
    skew_s: float | None
    lag_s: float | None
    left_out: bool


@dataclass(slots=True)
class CameraResult:
    skew_s: float | None  # None if it missed the step.
    region_hint: Box | None
    health: CameraHealth


@dataclass(slots=True)
class Result:
    frame: int
    time_s: float
    targets: dict[str, Target]  # By id, oldest first.
    cameras: dict[str, CameraResult]  # By id, in the rig's order.
    warnings: list[str]
    durable: bool | None  # Whether the servers' store has the session. None without a store.
    views_per_step: int  # The view budget applied in this step, or 0 for none.


@dataclass(slots=True)
class Skipped:
    """A frame set that a live session dropped for a newer one."""

    frame: int


@dataclass(slots=True)
class Watched:
    result: Result
    missed: int  # The number of preceding results dropped because the watcher was slow.


_STATUSES = {status.value: status for status in Status}
_VISIBILITIES = {visibility.value: visibility for visibility in Visibility}


def _box_from_proto(proto: rig_pb2.Box) -> Box:
    return Box(proto.x, proto.y, proto.width, proto.height)


def _vector_from_proto(proto: result_pb2.Vector3) -> Vector3:
    return Vector3(proto.x, proto.y, proto.z)


def _world_from_proto(proto: result_pb2.WorldState) -> World:
    position, velocity = _vector_from_proto(proto.position), _vector_from_proto(proto.velocity)
    return World(position, velocity, tuple(proto.covariance), (proto.ground.x, proto.ground.y))


def _ground_scores_from_proto(proto: result_pb2.GroundScores) -> GroundScores:
    steps = _vector_from_proto(proto.column_step), _vector_from_proto(proto.row_step)
    return GroundScores(_vector_from_proto(proto.first_cell), *steps, proto.side, proto.scores)


def _target_from_proto(proto: result_pb2.TargetResult) -> Target:
    return Target(
        _STATUSES.get(proto.status, Status.UNKNOWN),
        {
            view.camera: View(
                _VISIBILITIES.get(view.visibility, Visibility.UNKNOWN),
                _box_from_proto(view.box) if view.HasField("box") else None,
                view.score,
                view.inferred,
            )
            for view in proto.views
        },
        _world_from_proto(proto.world) if proto.HasField("world") else None,
        _ground_scores_from_proto(proto.ground_scores) if proto.HasField("ground_scores") else None,
    )


def _camera_from_proto(proto: result_pb2.CameraResult) -> CameraResult:
    health = proto.health
    return CameraResult(
        proto.skew_s if proto.HasField("skew_s") else None,
        _box_from_proto(proto.region_hint) if proto.HasField("region_hint") else None,
        CameraHealth(
            health.reprojection_error_px if health.HasField("reprojection_error_px") else None,
            health.skew_s if health.HasField("skew_s") else None,
            health.lag_s if health.HasField("lag_s") else None,
            health.left_out,
        ),
    )


def result_from_proto(proto: result_pb2.FrameResult) -> Result:
    return Result(
        proto.frame,
        proto.time_us / 1e6,
        {target.id: _target_from_proto(target) for target in proto.targets},
        {camera.camera: _camera_from_proto(camera) for camera in proto.cameras},
        list(proto.warnings),
        proto.durable if proto.HasField("durable") else None,
        proto.views_per_step,
    )
