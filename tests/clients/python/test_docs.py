"""The documented examples, from each kind of installation, outside the checkout."""

import os
import re
import shutil
import sys
import venv
from pathlib import Path

import epipole
import pytest
from support import PACKAGE, ROOT, compute_iou, run, run_pip

EXAMPLES = [
    example
    for page in ("python.md", "api.md")
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
]


@pytest.fixture
def run_example(scene, server, tls_server):
    def run_example(python, example, **environment):
        for documented, actual in {
            "127.0.0.1:50051": server.address,
            "a.example.com:443": tls_server.address,
            "b.example.com:443": tls_server.address,
            "ca.crt": tls_server.directory / "ca.crt",
            "token.txt": tls_server.directory / "token.txt",
            "(410, 220, 64, 64)": scene.boxes["cam1"],
        }.items():
            example = example.replace(documented, str(actual))
        assert "example.com" not in example
        environment = {**os.environ, "PYTHONPATH": "", **environment}
        return run(
            python, "-W", "error", "-c", example, cwd=scene.directory.parent, env=environment
        )

    return run_example


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_example_runs(run_example, example):
    assert run_example(sys.executable, example, PYTHONPATH=str(Path(epipole.__file__).parents[1]))


def test_pyav_example_has_at_most_ten_lines():
    (example,) = (example for example in EXAMPLES if "import av" in example)
    assert len(example.splitlines()) <= 10


def build_wheel(directory):
    """Builds a wheel from an sdist, and returns its path."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, PACKAGE)
    return next(directory.glob("epipole-*-py3-none-any.whl"))


def create_git_url(directory):
    """Commits the working tree's files to a new repository, and returns its pip URL."""
    repository = directory / "repository"
    for path in ("clients/python", "proto"):
        shutil.copytree(ROOT / path, repository / path)
    for path in (".gitignore", "LICENSE"):
        shutil.copy(ROOT / path, repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "All")
    return f"git+{repository.as_uri()}#subdirectory=clients/python"


@pytest.mark.parametrize("source", [build_wheel, create_git_url])
def test_installed_package_tracks_target(scene, run_example, tmp_path, source):
    venv.create(tmp_path / "venv", system_site_packages=True, symlinks=True)
    python = tmp_path / "venv/bin/python"
    run_pip("install", source(tmp_path), python=python)
    (installed,) = tmp_path.glob("venv/lib/python*.??/site-packages/epipole")
    assert (installed / "py.typed").exists() and (installed / "v1/service_pb2.pyi").exists()

    last_line = run_example(python, EXAMPLES[0]).splitlines()[-1]
    frame, *numbers = re.findall(r"^\d+|(?<==)[-\d.e]+", last_line)
    assert frame == "11" and "Vector3" in last_line
    assert compute_iou([float(number) for number in numbers], scene.ground_truth[11, "cam1"]) > 0.6
