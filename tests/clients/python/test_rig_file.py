import json

import epipole
import pytest

CAMERA = {
    "id": "a//b",
    "width": 640,
    "height": 360,
    "K": [[500, 0, 320], [0, 500, 180], [0, 0, 1]],
    "R": [1, 0, 0, 0, 0, -1, 0, 1, 0],
    "t": [[0], [1.5], [5]],
    "dist": [[0.1, 0, 0, 0]],
    "model": "Fisheye",
    "time_offset_s": 0.25,
}
TEXT = json.dumps({"cameras": [CAMERA], "fps": 25, "floor": True}, indent=1)


def load_rig_text(tmp_path, text):
    (tmp_path / "cameras.json").write_bytes(text.encode())
    return epipole.load_rig(tmp_path / "cameras.json")


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        '// The "lab"\n/* and\nmore */' + TEXT,
        TEXT.replace('"K"', '"k"').replace("time_offset_s", "timeOffsetS"),
        TEXT.replace("640", "640.0").replace('"fps"', '"note": 1, "flo": null, "FPS"'),
    ],
)
def test_accepts_encoding_comment_and_key_variants(tmp_path, text):
    calibration = epipole.Calibration(CAMERA["K"], CAMERA["R"], [0, 1.5, 5], [0.1, 0, 0, 0], True)
    camera = epipole.Camera("a//b", 640, 360, calibration, 0.25)
    assert load_rig_text(tmp_path, text) == epipole.Rig([camera], 25, True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"dist"', '"distortion"', 'cameras.0.: unknown key "distortion"; did you mean "dist"'),
        ('"R"', '"other"', '"R" is missing'),
        ('"fps"', '"floor": false, "fps"', '"floor" appears twice'),
        ("640", '"640"', '"width" must be a number, without quotes'),
        ("640", "640.5", "integer"),
        ("true", '"false"', '"floor" must be true or false'),
        ("1.5", "1.5, 2", '"t" has rows of different lengths'),
        ("-1,", "", '"R" has 8 numbers'),
        ("320", '"320"', '"K" must be a list of numbers'),
        ("0.25", "NaN", "must be finite"),
        ("Fisheye", "omni", "pinhole or fisheye"),
        pytest.param(TEXT, "%YAML:1.0", "calib convert", id="yaml"),
        pytest.param(TEXT, "[" * 100_000, "not valid JSON", id="deep"),
    ],
)
def test_error_names_file_field_and_rule(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=f"cameras.json: .*{message}"):
        load_rig_text(tmp_path, TEXT.replace(old, new))
