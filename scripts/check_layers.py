#!/usr/bin/env python3
"""Checks the #include lines of the given files against the layer order.

Every library is static and has the repository root on its include path, so link lines do not
enforce the order. Usage: check_layers.py FILE..., from the repository root.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A layer may include itself and the layers before it.
LAYERS = (
    "cuda/",
    "core/base/",
    "core/parsing/",
    "core/geometry/",
    "core/estimation/",
    "core/types/",
    "core/media/",
    "core/calibration/",
    "core/nn/",
    "core/models/",
    "core/model_registry/",
    "core/tracking/",
    "core/datasets/",
    "core/visualisation/",
    "core/eval/",
    "core/synth/",
    "core/train/",
    "proto/",
    "clients/",
    "server/",
    "cli/",
    "bench/",
    "tests/",
)
# The only layers of core/ that may depend on LibTorch, directly or through each other.
TORCH_LAYERS = ("core/nn/", "core/models/", "core/model_registry/", "core/tracking/", "core/train/")
TORCH_HEADERS = ("torch/", "ATen/", "c10/")
# Pairs of an including directory and an included one that the order alone would allow.
FORBIDDEN_INCLUDES = (
    ("clients/", "core/"),
    ("clients/", "cuda/"),
    ("core/tracking/mot/", "core/tracking/sot/"),
    ("core/tracking/sot/", "core/tracking/mot/"),
    ("server/session/", "server/dashboard/"),
    ("server/scheduling/", "server/dashboard/"),
)
INCLUDE_PATTERN = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


def find_layer_index(path: str) -> int | None:
    return next((index for index, layer in enumerate(LAYERS) if path.startswith(layer)), None)


def find_violation(path: str, header: str) -> str | None:
    """Returns the rule that forbids the file at `path` to include `header`, if there is one."""
    layer_index, header_index = find_layer_index(path), find_layer_index(header)
    if layer_index is None:
        return "the file is in none of the LAYERS of scripts/check_layers.py"
    layer = LAYERS[layer_index]
    if header_index is not None and header_index > layer_index:
        return f"{LAYERS[header_index]} comes after {layer} in the layer order"
    is_torch_free = layer.startswith("core/") and layer not in TORCH_LAYERS
    if is_torch_free and header.startswith(TORCH_LAYERS + TORCH_HEADERS):
        return f"{layer} must build without LibTorch"
    for including, included in FORBIDDEN_INCLUDES:
        if path.startswith(including) and header.startswith(included):
            return f"{including} must not depend on {included}"
    return None


def check_file(path: str) -> Iterator[str]:
    for line_number, line in enumerate(Path(path).read_text().splitlines(), 1):
        if (match := INCLUDE_PATTERN.match(line)) and (rule := find_violation(path, match[1])):
            yield f"{path}:{line_number}: includes {match[1]}, but {rule}"


if __name__ == "__main__":
    sys.exit("\n".join(error for path in sys.argv[1:] for error in check_file(path)) or None)
