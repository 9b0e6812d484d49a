import contextlib
import itertools
import shutil

import pytest
from harness import Process, RenderedScene, Server, Stream
from page import Page


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(tmp_path, cleanup):
    """Starts the program, or a Server, for one test."""
    numbers = itertools.count()

    def start(*arguments, process_class=Process):
        program = process_class(tmp_path / f"{next(numbers)}.log", *arguments)
        cleanup.callback(program.kill)
        return program

    return start


@pytest.fixture
def connect(cleanup):
    def connect(*arguments, **first_request):
        return cleanup.enter_context(contextlib.closing(Stream(*arguments, **first_request)))

    return connect


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server") / "log")
    yield server
    server.kill()


@pytest.fixture(scope="session")
def objects(tmp_path_factory):
    directory = tmp_path_factory.mktemp("objects") / "scene"
    flags = ["--frames", 24, "--cameras", 2, "--count", 2, "--look-alikes", 0, "--occluders", 0]
    return RenderedScene(directory, *flags)


@pytest.fixture(scope="session")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("chromedriver is not on PATH; .ci/run takes Debian's")
    page = Page()
    yield page
    page.driver.quit()


@pytest.fixture
def page(browser):
    browser.resize(1280, 800)
    yield browser
    errors = browser.get_console_errors()
    browser.driver.get("about:blank")
    assert not errors
