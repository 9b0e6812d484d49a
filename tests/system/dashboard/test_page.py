"""The page of `epipole serve`, in Chromium."""

import grpc
from harness import (
    TOKENS,
    DistractorClip,
    RenderedScene,
    Server,
    Viewer,
    box_to_proto,
    compute_iou,
    get_result_box,
    wait_until,
    write_tenants,
)

SIZE = DistractorClip.WIDTH, DistractorClip.HEIGHT


def is_red(colour):
    return colour[0] > 180 and max(colour[1:]) < 70


def open_session_page(page, server, session):
    page.driver.get(f"{server.url}#{session.id}")
    page.wait_for_text("#frame", "Frame")


def wait_for_edit(server, session):
    viewer = Viewer(server.url, session.id, name="test")
    wait_until(lambda: viewer.get_preview()["edits"])


def test_adds_corrects_and_removes_target(page, server, connect):
    clip = DistractorClip(("left", "right"))
    session = connect(server, open=clip.open_request)
    open_session_page(page, server, session)
    session.track(clip.make_frame_set(1))
    page.wait_for_frame(1)
    assert is_red(page.get_pixel(1, SIZE, 160, 128))
    assert page.get_texts("#health .state") == ["Uncalibrated"] * 2
    assert page.get_texts("#no-map")

    # During the drag, tracking continues and the preview is frozen.
    page.find("#name").send_keys("ball")
    page.press(1, SIZE, clip.get_box(1))
    for number in range(2, 10):
        image_count = server.get_metric("ui_pictures_total")
        session.track(clip.make_frame_set(number))
        wait_until(lambda before=image_count: server.get_metric("ui_pictures_total") > before)
    assert page.get_texts("#frame") == ["Frame 1"]
    page.release(1, SIZE, clip.get_box(1))
    wait_for_edit(server, session)
    result = session.track(clip.make_frame_set(10))
    assert compute_iou(get_result_box(result, "ball", 1), clip.get_box(10)) > 0.7
    page.wait_for_frame(10)
    page.wait_for_text("#targets .state", "Seen by 1 of 2")
    page.wait_for_text("#toasts p", "Target 'ball' was added at frame 10")
    x, y, width, _ = get_result_box(session.track(clip.make_frame_set(11)), "ball", 1)
    page.wait_for_frame(11)
    assert min(page.get_pixel(1, SIZE, x + width / 2, y)[:2]) > 190  # The target's yellow box.

    page.drag(1, SIZE, [x + 10, y + 10, 0, 0])
    page.wait_for_text("#hint", "correct “ball”")
    page.drag(1, SIZE, clip.get_box(11, index=1))
    wait_for_edit(server, session)
    result = session.track(clip.make_frame_set(12))
    assert compute_iou(get_result_box(result, "ball", 1), clip.get_box(12, index=1)) > 0.7

    page.find("#targets button").click()
    wait_for_edit(server, session)
    assert not session.track(clip.make_frame_set(13)).targets
    page.wait_for_frame(13)
    assert page.get_texts("#targets .row") == []
    session.close()
    page.wait_for_text("#banner", "ended")


def test_draws_region_at_its_offset_and_requests_full_images(page, server, connect):
    clip = DistractorClip()
    session = connect(server, open=clip.open_request)
    session.track(clip.make_frame_set(0), add=clip.make_targets("ball"))
    open_session_page(page, server, session)
    hint = session.track(clip.make_frame_set(1, region=(100, 60, 140, 140))).cameras[0].region_hint
    assert hint.width < DistractorClip.WIDTH
    page.wait_for_text("#tiles .state", "Region only")
    assert is_red(page.get_pixel(0, SIZE, 163, 128))
    assert max(page.get_pixel(0, SIZE, 63, 128)) < 60

    page.drag(0, SIZE, clip.get_box(1, index=1))
    page.wait_for_text("#toasts p", "draw again")
    numbers = iter(range(2, 10_000))

    def get_hint_width():
        result = session.track(clip.make_frame_set(1), number=next(numbers))
        return result.cameras[0].region_hint.width

    wait_until(lambda: get_hint_width() == DistractorClip.WIDTH)
    wait_until(lambda: is_red(page.get_pixel(0, SIZE, 63, 128)))


def test_shows_people_with_skewed_and_missing_cameras(page, server, connect, tmp_path):
    flags = ["--cameras", 4, "--frames", 12, "--count", 6, "--width", 320, "--height", 180]
    scene = RenderedScene(tmp_path / "scene", "--people", *flags)
    session = connect(server, open={"rig": scene.rig, "mode": "MODE_PEOPLE", "model": "detections"})
    open_session_page(page, server, session)
    for number in range(12):
        frames = scene.make_frame_set(number, detections=scene.cameras)["frames"][:3]
        for frame, skew_us in zip(frames, (0, 0, 20_000), strict=True):
            frame["capture_time_us"] = 33_333 * number + skew_us
        result = session.track({"number": number, "frames": frames})
    page.wait_for_frame(11)
    assert len(result.targets) > 1
    assert page.get_texts("#hint") == [f"{len(result.targets)} people on the floor"]
    assert page.get_texts("#tiles .state") == ["Detections only"] * 3 + ["No frames"]
    assert page.get_texts("#health td:last-child") == ["0 ms", "0 ms", "20 ms", "–"]
    error_px = result.cameras[0].health.reprojection_error_px
    assert page.get_texts("#health td:nth-child(3)")[0] == f"{error_px:.1f} px"
    assert page.get_texts("canvas.drawable") == []
    assert page.driver.execute_script(
        "const { width, height } = map; const { data } = map.getContext('2d')"
        ".getImageData(0, 0, width, height);"
        "return data.some((red, i) => i % 4 == 0 && red > 240 && data[i + 2] < 90)"
    ), "the first person's yellow is on the map"


def test_marks_excluded_camera(page, server, connect, objects):
    session = connect(server, open={"rig": objects.rig})
    camera = objects.cameras[1]
    box = box_to_proto(objects.get_first_box(camera)[1])
    session.track(objects.make_frame_set(0), add=[{"id": "ball", "boxes": {camera: box}}])
    state = grpc.protos("epipole/v1/state.proto").SessionState()
    state.ParseFromString(session.send_request(snapshot={}).snapshot.state)
    state.health[1].excluded = True
    session = connect(server, resume={"snapshot": {"state": state.SerializeToString()}})
    open_session_page(page, server, session)
    session.track(objects.make_frame_set(1))
    page.wait_for_frame(1)
    assert page.get_texts("#health .state") == ["OK", "Left out of vote"]
    assert page.get_texts("#tiles .state") == ["", "Left out of vote"]


def test_escapes_names_and_fits_32_cameras(page, server, connect):
    markup = '<img src=x onerror="document.title=1">' + "W" * 80
    clip = DistractorClip((markup, "__proto__", "a&b=c é", *map(str, range(29))))
    session = connect(server, open=clip.open_request)
    open_session_page(page, server, session)
    session.track(clip.make_frame_set(0), number=1, add=clip.make_targets(markup))
    page.wait_for_frame(1)
    assert page.get_texts("#tiles b") == page.get_texts("#health th") == list(clip.cameras)
    assert page.get_texts("#targets b") == [markup]
    assert page.get_texts("main img") == []
    for size in ((1280, 800), (390, 800)):
        page.resize(*size)
        page.find("#tiles button").click()
        assert page.get_texts("#tiles b") == [markup]
        page.find("#tiles button").click()
        assert len(page.get_texts("#tiles b")) == 32
        assert page.driver.execute_script("return document.body.scrollWidth <= innerWidth")
    urls = page.driver.execute_script("return performance.getEntriesByType('resource')")
    assert all(entry["name"].startswith(server.url) for entry in urls)


def test_signs_in_selects_session_and_signs_out(page, start, connect, tmp_path):
    server = start("--tenants", write_tenants(tmp_path), process_class=Server)
    connect(server, TOKENS["shop"], open=DistractorClip().open_request)
    page.driver.get(server.url)
    page.wait_for_text("#sign-in h2", "Sign in")
    page.find("#token").send_keys("the-token-of-no-tenant\n")
    page.wait_for_text("#sign-in-error", "does not know")
    page.find("#token").send_keys(TOKENS["lab"] + "\n")
    page.wait_for_text("#empty h2", "No sessions")

    requests = {name: DistractorClip((name,)).open_request for name in "ab"}
    ids = {name: connect(server, TOKENS["lab"], open=requests[name]).id for name in requests}
    wait_until(lambda: len(page.get_texts("#sessions a")) == 2)
    for name, session in ids.items():
        page.find(f"#sessions a[href='#{session}']").click()
        wait_until(lambda name=name: page.get_texts("#tiles b") == [name])
    assert "token" not in page.driver.current_url
    page.find("#sign-out").click()
    page.wait_for_text("#sign-in h2", "Sign in")
    assert page.get_texts("#sessions a") == []
