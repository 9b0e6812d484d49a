"""The client of Epipole, which tracks objects and people through calibrated cameras."""

from ._client import AsyncClient, Client
from ._dialer import Move, Tls
from ._errors import Error, Rejected
from ._frames import Capture, Detections, Frame, Frames, FrameSet, read_captures
from ._pyav import TimedVideo, VideoSource, read_video
from ._results import (
    Box,
    CameraHealth,
    CameraResult,
    GroundScores,
    Result,
    Skipped,
    Status,
    Target,
    Vector3,
    View,
    Visibility,
    Watched,
    World,
)
from ._rig import Calibration, Camera, Rig
from ._rig_file import load_rig
from ._session import AsyncSession, Session
from ._session_info import Area, Checkpoint, Model, Opened, SessionDetails, SessionInfo, SessionList
from ._video import Video, VideoCodec, VideoFrameQueue, VideoGeometry, VideoPacket
from ._video_sets import read_videos

__all__ = [
    "Area",
    "AsyncClient",
    "AsyncSession",
    "Box",
    "Calibration",
    "Camera",
    "CameraHealth",
    "CameraResult",
    "Capture",
    "Checkpoint",
    "Client",
    "Detections",
    "Error",
    "Frame",
    "FrameSet",
    "Frames",
    "GroundScores",
    "Model",
    "Move",
    "Opened",
    "Rejected",
    "Result",
    "Rig",
    "Session",
    "SessionDetails",
    "SessionInfo",
    "SessionList",
    "Skipped",
    "Status",
    "Target",
    "TimedVideo",
    "Tls",
    "Vector3",
    "Video",
    "VideoCodec",
    "VideoFrameQueue",
    "VideoGeometry",
    "VideoPacket",
    "VideoSource",
    "View",
    "Visibility",
    "Watched",
    "World",
    "load_rig",
    "read_captures",
    "read_video",
    "read_videos",
]
