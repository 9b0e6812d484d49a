"""Snapshots in chunks. Mirrors clients/cpp/snapshot_transfer.cc and proto/snapshot_chunks.h."""

import io

from grpc import StatusCode

from ._errors import Error
from .v1 import service_pb2

_CHUNK_BYTES = 512 << 10
_MAX_SNAPSHOT_BYTES = 8 << 30
_MAX_PROTOBUF_BYTES = 2047 << 20


class SnapshotTransfer:
    """Splits the snapshot that one stream uploads, and joins the chunks that it receives."""

    def __init__(self) -> None:
        self._upload = io.BytesIO()
        self._upload_bytes = 0
        self._uses_chunks = False  # The server has accepted the upload, or has sent a chunk.
        self._received = io.BytesIO()

    def attach_snapshot(
        self, request: service_pb2.TrackRequest, snapshot: bytes, may_upload: bool
    ) -> None:
        """Adds `snapshot` to a first request: only its size, if it is to be uploaded in chunks."""
        request.accepts_snapshot_chunks = True
        if may_upload and len(snapshot) > _CHUNK_BYTES:
            self._upload, self._upload_bytes = io.BytesIO(snapshot), len(snapshot)
            request.resume.snapshot.SetInParent()
            request.resume.upload_bytes = len(snapshot)
        elif snapshot:
            request.resume.snapshot.state = snapshot

    def is_awaiting_acceptance(self) -> bool:
        return self._upload_bytes > 0 and not self._uses_chunks

    def accept_upload(self) -> None:
        if not self.is_awaiting_acceptance():
            raise Error(StatusCode.INTERNAL, "upload_accepted arrived without a pending upload")
        self._uses_chunks = True

    def can_retry_unchunked(self) -> bool:
        return self.is_awaiting_acceptance() and self._upload_bytes <= _MAX_PROTOBUF_BYTES

    def take_next_chunk(self) -> bytes | None:
        """Returns a serialised request, or None after the last chunk."""
        if data := self._upload.read(_CHUNK_BYTES):
            chunk = service_pb2.SnapshotChunk(data=data)
            return service_pb2.TrackRequest(snapshot_chunk=chunk).SerializeToString()
        self._upload = io.BytesIO()  # Releases the snapshot.
        return None

    def add_chunk(self, data: bytes) -> None:
        self._uses_chunks = True
        if self._received.tell() + len(data) > _MAX_SNAPSHOT_BYTES:
            message = f"the snapshot has more than {_MAX_SNAPSHOT_BYTES} bytes"
            raise Error(StatusCode.RESOURCE_EXHAUSTED, message)
        self._received.write(data)

    def extract_snapshot(self, response: service_pb2.TrackResponse) -> bytes:
        """Returns the received chunks and the snapshot in `response`, or b"" if it has none."""
        tail = (
            response.checkpoint.state or response.handoff.snapshot.state or response.snapshot.state
        )
        if not tail:
            return b""
        received, self._received = self._received, io.BytesIO()
        received.write(tail)
        return received.getvalue()

    def get_max_message_bytes(self, snapshot_bytes: int) -> int:
        """Returns how much of a snapshot of `snapshot_bytes` may be in one message."""
        is_chunked = self._uses_chunks or self._upload_bytes > 0
        return min(snapshot_bytes, _CHUNK_BYTES) if is_chunked else snapshot_bytes
