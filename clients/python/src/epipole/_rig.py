from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .v1 import rig_pb2


@dataclass(frozen=True)
class Calibration:
    """A camera's optics and pose, in OpenCV's conventions.

    `R` and `t` map world points to the camera frame, in metres. Each field is stored as a flat,
    row-major tuple.
    """

    K: ArrayLike
    R: ArrayLike
    t: ArrayLike
    dist: ArrayLike = ()
    fisheye: bool = False

    def __post_init__(self) -> None:
        for name, count in (("K", 9), ("R", 9), ("t", 3), ("dist", None)):
            try:
                numbers = np.asarray(getattr(self, name))
            except ValueError:
                raise ValueError(f'"{name}" has rows of different lengths') from None
            if numbers.dtype.kind not in "iuf":
                raise ValueError(f'"{name}" must be a list of numbers')
            if count not in (None, numbers.size):
                raise ValueError(f'"{name}" has {numbers.size} numbers; it must have {count}')
            object.__setattr__(self, name, tuple(_flatten(numbers)))


@dataclass(frozen=True)
class Camera:
    """An uncalibrated camera tracks independently, and may take its size from its first frame."""

    id: str
    width: int = 0
    height: int = 0
    calibration: Calibration | None = None
    time_offset_s: float = 0


@dataclass(frozen=True)
class Rig:
    """`fps` times frames without capture times. `floor` is whether z = 0 is the ground plane."""

    cameras: Sequence[Camera]
    fps: float = 30
    floor: bool | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "cameras", tuple(self.cameras))


def _flatten(numbers: ArrayLike) -> list[float]:
    return [float(number) for number in np.ravel(numbers)]


def rig_to_proto(rig: Rig) -> rig_pb2.Rig:
    proto = rig_pb2.Rig(fps=rig.fps, floor=rig.floor)
    for camera in rig.cameras:
        camera_proto = proto.cameras.add(id=camera.id, width=camera.width, height=camera.height)
        camera_proto.time_offset_s = camera.time_offset_s
        if calibration := camera.calibration:
            camera_proto.calibration.intrinsics[:] = _flatten(calibration.K)
            camera_proto.calibration.rotation[:] = _flatten(calibration.R)
            camera_proto.calibration.translation[:] = _flatten(calibration.t)
            camera_proto.calibration.distortion[:] = _flatten(calibration.dist)
            if calibration.fisheye:
                camera_proto.calibration.lens_model = rig_pb2.LENS_MODEL_FISHEYE
    return proto


def _camera_from_proto(proto: rig_pb2.Camera) -> Camera:
    calibration = None
    if proto.HasField("calibration"):
        source = proto.calibration
        calibration = Calibration(
            source.intrinsics[:],
            source.rotation[:],
            source.translation[:],
            source.distortion[:],
            source.lens_model == rig_pb2.LENS_MODEL_FISHEYE,
        )
    return Camera(proto.id, proto.width, proto.height, calibration, proto.time_offset_s)


def rig_from_proto(proto: rig_pb2.Rig) -> Rig:
    floor = proto.floor if proto.HasField("floor") else None
    return Rig([_camera_from_proto(camera) for camera in proto.cameras], proto.fps, floor)
