import contextlib
import sys
import tempfile

import pytest
from support import PACKAGE, PROGRAM, Scene, Server, run, run_pip


def pytest_configure(config):
    """Installs the package with pip, so that the tests import what a user would."""
    site = tempfile.TemporaryDirectory()
    config.add_cleanup(site.cleanup)
    run_pip("install", "--no-deps", "--target", site.name, PACKAGE)
    sys.path.insert(0, site.name)


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    directory = tmp_path_factory.mktemp("work") / "my-scene"
    size = ["--width", 640, "--height", 360, "--cameras", 2, "--frames", 12]
    run(PROGRAM, "synth", directory, *size, "--count", 2, "--look-alikes", 0, "--occluders", 0)
    return Scene(directory)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server shared by all tests, which must not stop it."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def start_server(tmp_path):
    """A function that starts a server, which is killed when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags: stack.enter_context(Server(tmp_path, *flags))


@pytest.fixture(scope="session")
def baseline(scene, server):
    """The results of a session without failures."""
    return scene.track(server.address)


@pytest.fixture(scope="session")
def tls_server(tmp_path_factory):
    """A server with TLS and a token. Its directory has ca.crt and token.txt."""
    directory = tmp_path_factory.mktemp("secure")
    with Server.with_tls(directory) as server:
        yield server
