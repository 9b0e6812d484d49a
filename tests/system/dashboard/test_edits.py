"""Propagation of a drawn box from the dashboard to the session."""

import pytest
from harness import (
    TOKENS,
    DistractorClip,
    Server,
    Viewer,
    compute_iou,
    get_result_box,
    read_csv,
    wait_until,
    write_tenants,
)

clip = DistractorClip()


@pytest.fixture
def viewed_session(server, connect):
    """A session after frame 0, its viewer, and an edit that adds the first square in that frame."""
    session = connect(server, open=clip.open_request, failover={})
    viewer = Viewer(server.url, session.id)
    viewer.get_preview()
    session.track(clip.make_frame_set(0))
    serial = viewer.wait_for_frame(0)["serial"]
    edit = {"action": "add", "camera": "left", "box": clip.get_box(0), "scene": serial}
    return session, viewer, edit


def test_box_on_old_preview_is_propagated_to_current_frame(viewed_session):
    session, viewer, edit = viewed_session
    for number in range(2, 20, 2):
        session.track(clip.make_frame_set(number))
        viewer.wait_for_frame(number)
    assert clip.get_box(20, index=1) == edit["box"]
    assert viewer.post_edit(**edit) == "drawn1"
    response = session.send_request(frames=clip.make_frame_set(20))
    result = response.result
    assert b"drawn1" in response.checkpoint.state
    assert compute_iou(get_result_box(result, "drawn1"), clip.get_box(20)) > 0.75
    assert result.warnings == ["target 'drawn1' was added on the dashboard, at frame 20"]


def test_frozen_preview_is_not_evicted(viewed_session):
    session, viewer, edit = viewed_session
    serials = []
    for number in range(1, 132):
        session.track(clip.make_frame_set(number // 8) | {"number": number})
        serials.append(viewer.wait_for_frame(number, frozen=edit["scene"])["serial"])
    assert viewer.post_edit(**edit | {"scene": serials[0]})[0] == 400
    assert viewer.post_edit(**edit) == "drawn1"
    result = session.track(clip.make_frame_set(17), number=132)
    assert compute_iou(get_result_box(result, "drawn1"), clip.get_box(17)) > 0.75


def test_edit_stays_pending_until_target_is_visible(viewed_session):
    session, viewer, edit = viewed_session
    viewer.post_edit(**edit)
    assert not session.track({"number": 1}).targets
    assert not session.track(clip.make_frame_set(2, occluded=True)).targets
    invalid = clip.make_frame_set(3) | {"remove": ["unknown"]}
    assert session.send_request(frames=invalid).HasField("rejected")
    result = session.track(clip.make_frame_set(3))
    assert compute_iou(get_result_box(result, "drawn1"), clip.get_box(3)) > 0.75


def test_expired_edit_posts_notification(viewed_session):
    session, viewer, edit = viewed_session
    viewer.post_edit(**edit)
    for number in range(1, 101):
        session.track({"number": number})
        if number % 10 == 9:
            viewer.get_preview()
    status = viewer.get_preview()
    assert not status["edits"]
    assert "'drawn1' in camera 'left' was given up" in status["notices"][0]["text"]


def test_invalid_edit_returns_error_and_changes_nothing(viewed_session):
    session, viewer, edit = viewed_session
    assert viewer.post_edit(**edit, target="ball") == "ball"
    for change, expected in [
        ({"target": "ball"}, "already exists"),
        ({"target": "a\nb"}, "control characters"),
        ({"action": "correct", "target": "other"}, "no target 'other'"),
        ({"camera": "right"}, "right"),
        ({"box": [900, 0, 10, 10]}, "outside"),
        ({"box": [0, 0, 1e300, 10]}, "far larger"),
        ({"scene": -1}, "too old"),
    ]:
        code, message = viewer.post_edit(**edit | change)
        assert (code, expected in message) == (400, True), message
    assert [target.id for target in session.track(clip.make_frame_set(1)).targets] == ["ball"]


def test_client_updates_to_removed_target_are_ignored(viewed_session):
    session, viewer, _ = viewed_session
    session.track(clip.make_frame_set(1), add=clip.make_targets("ball"))
    viewer.post_edit(action="remove", target="ball")
    assert not session.track(clip.make_frame_set(2)).targets
    assert not session.track(clip.make_frame_set(3), correct=clip.make_targets("ball")).targets
    assert not session.track(clip.make_frame_set(4), remove=["ball"]).targets
    assert session.track(clip.make_frame_set(5), add=clip.make_targets("ball")).targets


def test_drawn_target_survives_failover_and_obeys_quota(start, objects, tmp_path):
    # Two frame sets per second, and no checkpoint except the edit's.
    tenants = write_tenants(tmp_path, max_frames_per_s=4, max_targets=2)
    first = start("--tenants", tenants, "--snapshot-interval-s", 600, process_class=Server)
    second = start(process_class=Server)
    (tmp_path / "token").write_text(TOKENS["lab"])
    camera, output = objects.cameras[0], tmp_path / "tracks.csv"
    (_, init_box), (other, _) = objects.get_boxes(0, camera).items()
    track = start(
        *("track", objects.directory, "--box", f"{camera}={','.join(map(str, init_box))}"),
        *("--server", f"{first.listen},{second.listen}", "--output", output),
        *("--token-file", tmp_path / "token", "--insecure"),
    )
    viewer = Viewer.for_first_session(first.url, TOKENS["lab"])
    preview = viewer.wait_for_frame(0)
    box = objects.get_boxes(preview["frame"], camera)[other]
    edit = {"action": "add", "camera": camera, "box": box, "scene": preview["serial"]}
    assert viewer.post_edit(**edit) == "drawn1"
    assert viewer.post_edit(**edit) == (400, "a session has at most 2 targets at a time")
    wait_until(lambda: output.exists() and "drawn1" in output.read_text())
    first.kill()
    assert track.wait() == 0
    track.wait_for_output("resumed after")
    last_targets = {row["target"] for row in read_csv(output) if row["frame"] == "23"}
    assert last_targets == {"target", "drawn1"}
