import json
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import grpc
from grpc import StatusCode

from ._errors import Error
from ._loopback import is_loopback_address

FilePath: TypeAlias = str | os.PathLike[str]
Metadata: TypeAlias = tuple[tuple[str, str], ...]

SERVICE = "/epipole.v1.TrackerService/"

_CHANNEL_OPTIONS: dict[str, int | str] = {
    "grpc.max_receive_message_length": 1 << 30,  # For large results and unchunked snapshots.
    "grpc.keepalive_time_ms": 20000,  # The server allows a ping every 5 s.
    "grpc.http2.max_pings_without_data": 0,
    "grpc.enable_retries": 0,  # gRPC's retries would buffer the first frames.
    "grpc.use_local_subchannel_pool": 1,
    # A host name may resolve to several servers.
    "grpc.service_config": json.dumps(
        {"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": True}}]}
    ),
}
# One address may be a load balancer with several servers behind it.
_MIN_IMMEDIATE_RETRIES = 3
_INITIAL_DELAY_S = 0.05
_MAX_DELAY_S = 1.0
_jitter = random.SystemRandom()  # Independent of `random.seed`, so retries never synchronise.


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. They are read for each connection, so they may be replaced at any time."""

    ca_file: FilePath | None = None  # None for gRPC's bundled root certificates.
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    server_name: str | None = None  # Expected in the certificate. None for the address's host.

    def __post_init__(self) -> None:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("cert_file and key_file must be set together")


@dataclass(frozen=True)
class Move:
    """A completed failover, passed to `on_move`."""

    cause: Error
    outage_s: float  # Time from detecting the failure to resuming.
    frames_to_replay: int


def _read_file(path: FilePath | None) -> bytes | None:
    if path is None:
        return None
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise Error(StatusCode.INVALID_ARGUMENT, f"{path}: {error.strerror}") from None
    if not content:
        raise Error(StatusCode.INVALID_ARGUMENT, f"{path} is empty")
    return content


@dataclass(frozen=True)
class Dialer:
    """Opens a new connection for every call, so that any load balancer can choose again."""

    addresses: tuple[str, ...]
    tls: Tls | None
    token: str | None = field(repr=False)
    token_file: FilePath | None
    insecure: bool
    failover: bool
    open_timeout_s: float
    reconnect_timeout_s: float
    stall_timeout_s: float
    on_move: Callable[[Move], object] | None

    def __post_init__(self) -> None:
        if not self.addresses or not all(self.addresses):
            raise ValueError(f"addresses is {self.addresses}; expected HOST:PORT for each server")
        for address in self.addresses:
            if address.startswith(("http://", "https://", "grpc://")):
                raise ValueError("an address is a URL; expected HOST:PORT")
        if (self.token or self.token_file) and not self.tls and not self.insecure:
            raise ValueError("the token is plain text without TLS; set tls=Tls() or insecure=True")

    @contextmanager
    def dial(self, attempt: int) -> Iterator[tuple[grpc.Channel, Metadata]]:
        """Connects to the address for `attempt`, round-robin. Prefixes errors with the address."""
        address = self.addresses[attempt % len(self.addresses)]
        metadata = self._build_metadata()
        try:
            with self._create_channel(address) as channel:
                try:
                    yield channel, metadata
                except grpc.RpcError as failure:
                    raise Error(failure.code(), failure.details() or "") from None
        except Error as error:
            if error.code is StatusCode.INVALID_ARGUMENT:
                raise
            raise Error(error.code, f"server {address}: {error.message}") from None

    def _create_channel(self, address: str) -> grpc.Channel:
        options = list(_CHANNEL_OPTIONS.items())
        if is_loopback_address(address):
            options.append(("grpc.enable_http_proxy", 0))
        if not self.tls:
            return grpc.insecure_channel(address, options)
        if self.tls.server_name:
            options.append(("grpc.ssl_target_name_override", self.tls.server_name))
        pem_files = (self.tls.ca_file, self.tls.key_file, self.tls.cert_file)
        credentials = grpc.ssl_channel_credentials(*map(_read_file, pem_files))
        return grpc.secure_channel(address, credentials, options)

    def _build_metadata(self) -> Metadata:
        file_content = _read_file(self.token_file or None)
        text = file_content.decode("utf-8-sig", "replace") if file_content else self.token
        if not (self.token or file_content):
            return ()
        token = (text or "").strip()
        if not re.fullmatch("[!-~]+", token):
            message = "a token must be one word of printable ASCII characters"
            raise Error(StatusCode.INVALID_ARGUMENT, message)
        return (("authorization", f"Bearer {token}"),)


class Backoff:
    """Retries immediately until every address was tried, then with exponential delays."""

    def __init__(self, dialer: Dialer, timeout_s: float) -> None:
        self._immediate_retries = max(len(dialer.addresses), _MIN_IMMEDIATE_RETRIES)
        self._deadline = time.monotonic() + timeout_s
        self._delay_s = _INITIAL_DELAY_S / 2

    def in_first_round(self) -> bool:
        return self._immediate_retries > 0

    def get_next_delay_s(self) -> float | None:
        """Call after each failure. Returns None once the timeout has expired."""
        if self.in_first_round():
            self._immediate_retries -= 1
            return 0
        if time.monotonic() >= self._deadline:
            return None
        self._delay_s = min(2 * self._delay_s, _MAX_DELAY_S)
        return self._delay_s * _jitter.uniform(0.5, 1)
