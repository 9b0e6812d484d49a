"""Proxy variables, for the Python client and for the C++ client in the program."""

import os
import socketserver
import subprocess
import sys
import threading

import epipole
import pytest
from epipole._loopback import is_loopback_address
from support import PROGRAM


@pytest.fixture
def proxy():
    """A proxy that records each request line and forwards nothing."""

    class RecordingHandler(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.request_lines.append(self.rfile.readline().decode())
            self.wfile.write(b"HTTP/1.0 502 Bad Gateway\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.request_lines = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def make_list_command(client, address):
    if client == "cpp":
        return [PROGRAM, "sessions", "--server", address]
    script = f"import epipole; epipole.Client('{address}', open_timeout_s=0).list_sessions()"
    return [sys.executable, "-c", script]


def run_with_proxy(command, variable, proxy):
    """Returns the exit status."""
    environment = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    environment[variable] = f"http://127.0.0.1:{proxy.server_address[1]}"
    environment["PYTHONPATH"] = os.path.dirname(epipole.__path__[0])
    return subprocess.run(command, env=environment, timeout=120, check=False).returncode


@pytest.mark.parametrize("client", ["cpp", "python"])
@pytest.mark.parametrize(
    ("variable", "host"),
    [("https_proxy", "127.0.0.1"), ("grpc_proxy", "localhost"), ("http_proxy", "[::ffff:7f00:1]")],
)
def test_loopback_address_bypasses_proxy(server, proxy, client, variable, host):
    command = make_list_command(client, server.address.replace("127.0.0.1", host))
    assert run_with_proxy(command, variable, proxy) == 0
    assert not proxy.request_lines


@pytest.mark.parametrize("client", ["cpp", "python"])
def test_other_address_uses_proxy(proxy, client):
    command = make_list_command(client, "tracker.invalid:50051")
    assert run_with_proxy(command, "https_proxy", proxy) != 0
    assert proxy.request_lines[0].startswith("CONNECT tracker.invalid:50051 ")


def test_recognises_every_form_of_target():
    loopback = ["127.9.8.7", "LocalHost.:1", "a.localhost:1", "[::1]:1", "::1", "0.0.0.0:1"]
    loopback += ["[::]:1", "dns:///localhost:1", "ipv4:127.0.0.1:1,127.0.0.2:1", "ipv6:[::1]:1"]
    remote = ["192.0.2.1:1", "[2001:db8::1]:1", "localhost.example:1", "127.0.0.1.example:1"]
    remote += ["dns://127.0.0.1/tracker.example:1", "dns:50051", "ipv4:127.0.0.1:1,192.0.2.1:1"]
    assert list(filter(is_loopback_address, loopback + remote)) == loopback
