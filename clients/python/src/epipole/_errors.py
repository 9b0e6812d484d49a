from grpc import StatusCode

from .v1 import service_pb2

# Proxies report a dead server as any of the first four.
_TRANSIENT_CODES = {
    StatusCode.UNAVAILABLE,
    StatusCode.INTERNAL,
    StatusCode.UNKNOWN,
    StatusCode.CANCELLED,
    StatusCode.RESOURCE_EXHAUSTED,
}


class Error(Exception):
    """A call or a session has failed, with a gRPC status."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def is_transient(self) -> bool:
        """Whether a retry, on this server or another, may succeed."""
        return self.code in _TRANSIENT_CODES


class Rejected(Error):
    """The server rejected a frame set and its changes. The session's state is unchanged."""

    frame: int


def rejected_from_proto(proto: service_pb2.Rejection) -> Rejected:
    internal = proto.reason == service_pb2.REJECTION_REASON_INTERNAL
    code = StatusCode.INTERNAL if internal else StatusCode.INVALID_ARGUMENT
    rejected = Rejected(code, f"frame {proto.frame}: {proto.message}")
    rejected.frame = proto.frame
    return rejected
