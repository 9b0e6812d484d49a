"""Serialises frame sets.

Protobuf messages would copy each pixel four times. Only the small fields use them; images are
appended as length-delimited fields, which the wire format allows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from ._frames import Detections, Frame, FrameSet
from ._regions import Region, Sizes
from ._video import Video
from .v1 import frames_pb2, rig_pb2, service_pb2

_Chunks: TypeAlias = list[bytes | memoryview]
# By camera id: the serialised fields of a Frame other than its video, and that video.
VideoFrames: TypeAlias = Mapping[str, tuple[bytes, Video]]

_DOUBLE, _LENGTH_DELIMITED = 1, 2  # Wire types.
_BOX_FIELDS = [field.number for field in rig_pb2.Box.DESCRIPTOR.fields]
_CODECS = {"h264": frames_pb2.VIDEO_CODEC_H264, "h265": frames_pb2.VIDEO_CODEC_H265}


def _encode_prefix(number: int, size: int) -> bytes:
    prefix = bytearray([number << 3 | _LENGTH_DELIMITED])
    while size >= 128:
        prefix.append(size & 127 | 128)
        size >>= 7
    prefix.append(size)
    return bytes(prefix)


def _encode_field(number: int, chunks: _Chunks) -> _Chunks:
    return [_encode_prefix(number, sum(map(len, chunks))), *chunks]


def _as_bytes(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _encode_doubles(number: int, values: NDArray[Any]) -> NDArray[np.uint8]:
    """Encodes each value as field `number`, in one row of bytes per value."""
    tags = np.full((len(values), 1), number << 3 | _DOUBLE, np.uint8)
    return np.hstack([tags, values.astype("<f8").reshape(-1, 1).view(np.uint8)])


def _encode_messages(number: int, fields: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    rows = np.hstack(fields)
    prefix = np.frombuffer(_encode_prefix(number, rows.shape[1]), np.uint8)
    return np.hstack([np.tile(prefix, (len(rows), 1)), rows])


def _encode_detections(camera: str, detections: Detections) -> _Chunks:
    boxes = np.asarray(detections.boxes, float)
    if boxes.size == 0:
        return []
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise ValueError(
            f"camera '{camera}': boxes has shape {boxes.shape}; "
            "expected rows of x, y, width and height"
        )
    box_fields = [_encode_doubles(number, column) for number, column in zip(_BOX_FIELDS, boxes.T)]
    fields = [_encode_messages(frames_pb2.Detection.BOX_FIELD_NUMBER, box_fields)]
    if detections.scores is not None:
        scores = np.asarray(detections.scores, float).ravel()
        if len(scores) != len(boxes):
            raise ValueError(f"camera '{camera}': {len(boxes)} boxes have {len(scores)} scores")
        fields.append(_encode_doubles(frames_pb2.Detection.SCORE_FIELD_NUMBER, scores))
    return [_as_bytes(_encode_messages(frames_pb2.Detections.PEOPLE_FIELD_NUMBER, fields))]


def _encode_file(camera: str, file: bytes) -> _Chunks:
    if file.startswith(b"\xff\xd8"):
        return _encode_field(frames_pb2.Frame.JPEG_FIELD_NUMBER, [file])
    if file.startswith(b"\x89PNG"):
        return _encode_field(frames_pb2.Frame.PNG_FIELD_NUMBER, [file])
    raise ValueError(f"camera '{camera}': the bytes are neither a JPEG nor a PNG file")


def _make_frame_metadata(camera: str, frames: FrameSet) -> frames_pb2.Frame:
    metadata = frames_pb2.Frame(camera=camera)
    times = frames.time_s
    time_s = times.get(camera) if isinstance(times, Mapping) else times
    if time_s is not None:
        metadata.capture_time_us = round(float(time_s) * 1e6)
    return metadata


def _encode_video(video: Video) -> bytes:
    proto = frames_pb2.Video(
        codec=_CODECS[video.codec],
        display_pts=video.display_pts,
        decode_only=bool(video.decode_only),
    )
    if geometry := video.geometry:
        proto.geometry.width, proto.geometry.height = geometry.width, geometry.height
        proto.geometry.transpose = bool(geometry.transpose)
        proto.geometry.flip_x, proto.geometry.flip_y = bool(geometry.flip_x), bool(geometry.flip_y)
    for packet in video.packets:
        proto.packets.add(
            data=packet.data,
            pts=packet.pts,
            key_frame=bool(packet.key_frame),
            configuration=packet.configuration,
            follows_loss=bool(packet.follows_loss),
            end_of_stream=bool(packet.end_of_stream),
        )
    return proto.SerializeToString()


def get_video_frames(frames: FrameSet) -> VideoFrames:
    return {
        camera: (_make_frame_metadata(camera, frames).SerializeToString(), frame)
        for camera, frame in frames.frames.items()
        if isinstance(frame, Video)
    }


def append_video_frames(request: bytes, videos: VideoFrames) -> bytes:
    """Adds frames to a serialised TrackRequest. A parser merges concatenated messages."""
    if not videos:
        return request
    chunks: _Chunks = []
    for metadata, video in videos.values():
        image = _encode_field(frames_pb2.Frame.VIDEO_FIELD_NUMBER, [_encode_video(video)])
        chunks += _encode_field(frames_pb2.FrameSet.FRAMES_FIELD_NUMBER, [metadata, *image])
    return b"".join([request, *_encode_field(service_pb2.TrackRequest.FRAMES_FIELD_NUMBER, chunks)])


def get_image_sizes(frames: FrameSet) -> Sizes:
    """Validates the pixel arrays, and returns the width and height of each."""
    if not isinstance(frames.frames, Mapping):
        raise TypeError('frames must be a mapping by camera id, such as {"cam1": image}')
    sizes = {}
    for camera, frame in frames.frames.items():
        if not isinstance(frame, np.ndarray):
            continue
        if frame.dtype != np.uint8:
            raise ValueError(f"camera '{camera}': the dtype is {frame.dtype}; expected uint8")
        if frame.ndim < 2 or frame.shape[2:] not in ((), (1,), (3,)) or frame.size == 0:
            raise ValueError(
                f"camera '{camera}': the image has shape {frame.shape}; "
                "expected (height, width, 3), or (height, width) for grey"
            )
        sizes[camera] = (frame.shape[1], frame.shape[0])
    return sizes


@dataclass(frozen=True)
class FrameSerialiser:
    jpeg_quality: int | None
    regions: bool
    rgb: bool

    def __post_init__(self) -> None:
        quality = self.jpeg_quality
        if quality is not None and (isinstance(quality, bool) or not 1 <= quality <= 100):
            raise ValueError(f"jpeg_quality is {quality}; it must be from 1 to 100")

    def serialise(
        self, header: frames_pb2.FrameSet, frames: FrameSet, regions: Mapping[str, Region]
    ) -> bytes:
        """Returns a TrackRequest that copies `frames`. `header` holds the other FrameSet fields.

        Videos are omitted: their packets depend on what the stream has sent by then.
        """
        chunks: _Chunks = [header.SerializeToString()]
        for camera, frame in frames.frames.items():
            if frame is None or isinstance(frame, Video):
                continue
            metadata = _make_frame_metadata(camera, frames)
            if isinstance(frame, np.ndarray) and camera in regions:
                x, y, width, height = regions[camera]
                if (height, width) != frame.shape[:2]:
                    frame = frame[y : y + height, x : x + width]
                    metadata.region.x, metadata.region.y = x, y
            fields = [metadata.SerializeToString(), *self._encode_frame(camera, frame)]
            chunks += _encode_field(frames_pb2.FrameSet.FRAMES_FIELD_NUMBER, fields)
        return b"".join(_encode_field(service_pb2.TrackRequest.FRAMES_FIELD_NUMBER, chunks))

    def _encode_frame(self, camera: str, frame: Frame) -> _Chunks:
        if isinstance(frame, np.ndarray):
            return self._encode_pixels(np.atleast_3d(frame))
        if isinstance(frame, bytes):
            return _encode_file(camera, frame)
        if isinstance(frame, Detections):
            detections = _encode_detections(camera, frame)
            return _encode_field(frames_pb2.Frame.DETECTIONS_FIELD_NUMBER, detections)
        raise TypeError(
            f"camera '{camera}': the frame is a {type(frame).__name__}; "
            "expected a NumPy array, JPEG or PNG bytes, Video (see read_videos), or Detections"
        )

    def _encode_pixels(self, pixels: NDArray[np.uint8]) -> _Chunks:
        height, width, channels = pixels.shape
        if channels == 1:
            colour_space, pixel_format = "GRAY", frames_pb2.PIXEL_FORMAT_GREY
        elif self.rgb:
            colour_space, pixel_format = "RGB", frames_pb2.PIXEL_FORMAT_RGB
        else:
            colour_space, pixel_format = "BGR", frames_pb2.PIXEL_FORMAT_BGR
        if self.jpeg_quality is not None:
            jpeg = simplejpeg.encode_jpeg(
                np.ascontiguousarray(pixels),
                self.jpeg_quality,
                colorspace=colour_space,
                colorsubsampling="Gray" if channels == 1 else "420",
                fastdct=False,
            )
            return _encode_field(frames_pb2.Frame.JPEG_FIELD_NUMBER, [jpeg])
        raw = frames_pb2.RawImage(width=width, height=height, format=pixel_format)
        data = _encode_field(frames_pb2.RawImage.DATA_FIELD_NUMBER, [_as_bytes(pixels)])
        return _encode_field(frames_pb2.Frame.RAW_FIELD_NUMBER, [raw.SerializeToString(), *data])
