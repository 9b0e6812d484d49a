"""Generates `epipole.v1` from the API's .proto files. As a script, it writes to src/."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path(__file__).resolve().parent
# An sdist contains copies of the repository files that the package needs.
ROOT = PACKAGE if (PACKAGE / "PKG-INFO").exists() else PACKAGE.parents[1]
PROTOS = [f"proto/epipole/v1/{name}.proto" for name in ("frames", "result", "rig", "service")]


def generate_messages(output_directory: Path) -> None:
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=proto"]
    outputs = [f"--python_out={output_directory}", f"--pyi_out={output_directory}"]
    subprocess.run([*protoc, *outputs, *PROTOS], cwd=ROOT, check=True)
    (output_directory / "epipole/v1/__init__.py").touch()


class ProtoBuildHook(BuildHookInterface):  # type: ignore[type-arg]  # Version-dependent.
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        included = build_data["force_include"]
        if self.target_name == "sdist":
            included.update({str(ROOT / name): name for name in [*PROTOS, "LICENSE"]})
            return
        build_data["extra_metadata"][str(ROOT / "LICENSE")] = "LICENSE"
        if version == "editable":
            generate_messages(PACKAGE / "src")
        else:
            self.temp_directory = tempfile.TemporaryDirectory()
            generate_messages(Path(self.temp_directory.name))
            included[f"{self.temp_directory.name}/epipole/v1"] = "epipole/v1"


if __name__ == "__main__":
    generate_messages(PACKAGE / "src")
