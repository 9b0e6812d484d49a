"""Reads cameras.json by the rules of the `epipole` program. The server checks the geometry."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ._rig import Calibration, Camera, Rig

_MAX_BYTES = 64 << 20
_MAX_DELIMITERS = 1_000_000  # Bounds the number of values, and so the memory for parsing them.
_STRING_OR_COMMENT = re.compile(
    r'("[^"\\]*(?:\\.[^"\\]*)*"?)|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL
)

_Schema = dict[str, tuple[tuple[type, ...], str]]  # By key: accepted types and their description.
_NUMBER = ((int, float), "a number, without quotes")
_LIST = ((list,), "a list")
_STRING = ((str, int), "text")
_RIG_SCHEMA: _Schema = {
    "cameras": _LIST,
    "fps": _NUMBER,
    "floor": ((bool,), "true or false, without quotes"),
}
_CAMERA_SCHEMA: _Schema = {
    "id": _STRING,
    "model": _STRING,
    **dict.fromkeys(["width", "height", "time_offset_s"], _NUMBER),
    **dict.fromkeys(["K", "dist", "R", "t"], _LIST),
}


def load_rig(path: str | os.PathLike[str]) -> Rig:
    """Reads a cameras.json. `epipole calib convert` converts other formats to it."""
    try:
        return _parse_rig(_read_json(Path(path)))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _read_json(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError(f"the file is larger than {_MAX_BYTES >> 20} MiB")
    if sum(map(data.count, b',[{"/\\')) > _MAX_DELIMITERS:
        raise ValueError(f"the file has over {_MAX_DELIMITERS} values and delimiters")
    try:
        text = _STRING_OR_COMMENT.sub(
            lambda match: match[1] or " " + "\n" * match[0].count("\n"), data.decode("utf-8-sig")
        )
        return json.loads(text, object_pairs_hook=_to_unique_dict, parse_constant=_reject_constant)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(
            f"not valid JSON in UTF-8 ({error}); `epipole calib convert` reads other formats"
        ) from None


def _reject_constant(name: str) -> None:
    raise ValueError(f"the file contains {name}; every number must be finite")


def _to_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f'the key "{key}" appears twice in one object')
        fields[key] = value
    return fields


def _normalise_key(key: str) -> str:
    return re.sub("[-_ ]", "", key.lower())


def _is_similar_key(raw_key: str, key: str) -> bool:
    return bool(raw_key) and (key.startswith(raw_key) or (len(key) >= 3 and key[:4] in raw_key))


def _read_fields(entry: Any, schema: _Schema, required: list[str]) -> dict[str, Any]:
    if type(entry) is not dict:
        raise ValueError(f'expected an object with "{required[0]}"')
    present = {raw_key: value for raw_key, value in entry.items() if value is not None}
    canonical = {_normalise_key(key): key for key in schema}
    known = [raw_key for raw_key in present if _normalise_key(raw_key) in canonical]
    fields = _to_unique_dict([(canonical[_normalise_key(key)], present[key]) for key in known])
    unknown = [raw_key for raw_key in present if _normalise_key(raw_key) not in canonical]
    for key, (types, expected) in schema.items():
        if key in fields:
            if type(fields[key]) not in types:
                raise ValueError(f'"{key}" must be {expected}')
            continue
        for raw_key in unknown:
            if _is_similar_key(_normalise_key(raw_key), _normalise_key(key)):
                raise ValueError(f'unknown key "{raw_key}"; did you mean "{key}"?')
        if key in required:
            raise ValueError(f'"{key}" is missing')
    return fields


def _parse_camera(entry: Any) -> Camera:
    fields = _read_fields(entry, _CAMERA_SCHEMA, ["id", "width", "height", "K", "R", "t"])
    model = str(fields.get("model", "pinhole")).lower()
    if model not in ("pinhole", "fisheye"):
        raise ValueError(f"\"model\" is '{model}'; it must be pinhole or fisheye")
    for key in ("width", "height"):
        if not 0 <= fields[key] < 2**31 or fields[key] % 1:
            raise ValueError(f'"{key}" is {fields[key]}; it must be a non-negative integer')
    calibration = Calibration(
        fields["K"], fields["R"], fields["t"], fields.get("dist", ()), model == "fisheye"
    )
    width, height = int(fields["width"]), int(fields["height"])
    offset_s = float(fields.get("time_offset_s", 0))
    return Camera(str(fields["id"]), width, height, calibration, offset_s)


def _parse_rig(document: Any) -> Rig:
    fields = _read_fields(document, _RIG_SCHEMA, ["cameras"])
    cameras = []
    for index, entry in enumerate(fields["cameras"]):
        try:
            cameras.append(_parse_camera(entry))
        except ValueError as error:
            raise ValueError(f"cameras[{index}]: {error}") from None
    return Rig(cameras, float(fields.get("fps", Rig.fps)), fields.get("floor"))
