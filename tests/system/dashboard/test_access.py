"""Access control and resource limits of the dashboard."""

import json
import signal
import socket
import ssl
import subprocess

import pytest
from harness import TOKENS, DistractorClip, Server, Viewer, fetch, wait_until, write_tenants


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("api/sessions", {"Origin": "http://{ui}", "Sec-Fetch-Site": "same-origin"}, 200),
        ("api/sessions", {"Origin": "http://other.example"}, 403),
        ("api/sessions", {"Origin": "http://127.0.0.1:1"}, 403),
        ("api/sessions", {"Origin": "null"}, 403),
        ("api/sessions", {"Sec-Fetch-Site": "same-site"}, 403),
        ("api/sessions", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ("api/sessions", {"Host": "other.example", "Origin": "http://other.example"}, 403),
        ("api/sessions", {"Host": "127.0.0.1.other.example:80"}, 403),
        ("api/sessions", {"Host": "LocalHost:1234"}, 200),
        ("api/sessions", {"Host": "[::1]"}, 200),
        ("", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("api/edit", {}, 404),
        ("missing.js", {}, 404),
    ],
)
def test_rejects_cross_origin_requests(server, path, headers, status):
    headers = {name: value.format(ui=server.ui) for name, value in headers.items()}
    response = fetch(server.url + path, headers)
    assert response[0] == status
    for rule in ("default-src 'none'", "frame-ancestors 'none'"):
        assert rule in response[2]["Content-Security-Policy"]


def test_rejects_malformed_requests(server, connect):
    viewer = Viewer(server.url, connect(server, open=DistractorClip().open_request).id)
    url = f"{server.url}api/edit?session={viewer.query['session']}"
    as_json = {"Content-Type": "application/json"}
    assert fetch(url, {"Content-Type": "text/plain"}, b"{}")[:2] == (400, b"an edit is JSON")
    assert fetch(url, as_json, b" " * 5000)[0] == 413
    for body in (b"", b"[" * 4000, b"[]", b'{"action": 1}', b'{"action": "add", "box": [1]}'):
        assert fetch(url, as_json, body)[0] == 400
    assert viewer.call("view", viewer="")[0] == 400


def test_limits_session_to_eight_viewers(server, connect):
    session = connect(server, open=DistractorClip().open_request)
    Viewer(server.url, session.id, name="0").get_preview()
    session.track(DistractorClip().make_frame_set(0))
    codes = [Viewer(server.url, session.id, name=str(i)).call("view")[0] for i in range(9)]
    assert codes == [200] * 8 + [429]


@pytest.mark.parametrize(
    "command", [["serve", "--listen", "127.0.0.1:0", "--admin", ""], ["track", "scene"]]
)
def test_rejects_non_loopback_address_without_tls(start, command):
    program = start(*command, "--ui", "0.0.0.0:0")
    assert program.wait() == 2
    program.wait_for_output("--ui 0.0.0.0:0 reaches beyond this machine")


def test_tenant_can_access_only_its_own_sessions(start, connect, tmp_path):
    tenants = write_tenants(tmp_path)
    server = start("--tenants", tenants, "--ui-name", "ui.example", process_class=Server)
    session = connect(server, TOKENS["lab"], open=DistractorClip().open_request)
    session.track(DistractorClip().make_frame_set(0), add=DistractorClip().make_targets("ball"))
    remove_edit = {"action": "remove", "target": "ball"}
    for token in (None, "the-token-of-no-tenant"):
        unknown = Viewer(server.url, session.id, token)
        calls = [("sessions",), ("view",), ("edit", remove_edit)]
        assert [unknown.call(*call)[0] for call in calls] == [401] * 3
    lab, shop = (Viewer(server.url, session.id, token) for token in TOKENS.values())
    assert json.loads(shop.call("sessions")[1]) == {"tenant": "shop", "sessions": []}
    assert (shop.call("view")[0], shop.call("edit", remove_edit)[0]) == (404, 404)
    assert len(session.track(DistractorClip().make_frame_set(1)).targets) == 1
    assert lab.post_edit(**remove_edit) == "ball"
    assert fetch(server.url, {"Host": "ui.example:443"})[0] == 200

    write_tenants(tmp_path, {"shop": TOKENS["shop"]})
    wait_until(lambda: lab.call("sessions")[0] == 401)
    assert "the-token" not in server.log.read_text()
    assert "open to everyone" not in server.log.read_text()


def test_server_without_authentication_warns(server):
    assert "the dashboard is open to everyone" in server.log.read_text()


def issue_certificate(directory, name, issuer=None, is_ca=False):
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", f"/CN={name}-cn", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
    command += ["-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key"] if issuer else []
    command += ["-addext", f"basicConstraints=critical,CA:{str(is_ca).upper()}"]
    names = f"subjectAltName=DNS:{name},IP:127.0.0.1"
    command += ["-addext", "keyUsage=critical,keyCertSign" if is_ca else names]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def test_tls_sends_chain_identifies_tenant_and_reloads(start, tmp_path):
    for name, issuer in (("root", None), ("intermediate", "root"), ("other", None)):
        issue_certificate(tmp_path, name, issuer, is_ca=True)
    for name, issuer in (("server", "intermediate"), ("client", "root"), ("untrusted", "other")):
        issue_certificate(tmp_path, name, issuer)
    with open(tmp_path / "server.crt", "a") as chain:
        chain.write((tmp_path / "intermediate.crt").read_text())
    files = {"--tls-cert": "server.crt", "--tls-key": "server.key", "--tls-client-ca": "root.crt"}
    flags = [arg for flag, name in files.items() for arg in (flag, tmp_path / name)]
    server = start(*flags, process_class=Server)

    def get_tenant(client_name, trusted="root"):
        tls = ssl.create_default_context(cafile=tmp_path / f"{trusted}.crt")
        if client_name:
            tls.load_cert_chain(tmp_path / f"{client_name}.crt", tmp_path / f"{client_name}.key")
        try:
            return json.loads(fetch(server.url + "api/sessions", tls=tls)[1])["tenant"]
        except OSError:
            return None

    assert [get_tenant(name) for name in ("client", "untrusted", None)] == ["client", None, None]
    issue_certificate(tmp_path, "server", "other")
    wait_until(lambda: get_tenant("client", trusted="other"))


def test_retains_and_encodes_no_frames_without_viewers(start, connect):
    server, clip = start(process_class=Server), DistractorClip()
    session = connect(server, open=clip.open_request)

    def get_counters():
        return [server.get_metric(f"ui_{name}_total") for name in ("shown_frames", "pictures")]

    viewer = Viewer(server.url, session.id)
    for number in range(3):
        session.track(clip.make_frame_set(number))
        viewer.call("sessions")
    assert get_counters() == [0, 0]
    assert not viewer.get_preview()["has_frames"]
    session.track(clip.make_frame_set(3))
    viewer.wait_for_frame(3)
    assert get_counters() == [1, 1]
    wait_until(lambda: server.get_metric("ui_viewers") == 0)
    session.track(clip.make_frame_set(4))
    assert get_counters() == [1, 1]
    assert not viewer.get_preview()["has_frames"]


def test_stalled_viewers_block_neither_session_nor_exit(start, objects, cleanup):
    output = objects.directory.parent / "stalled.csv"
    track = start("track", objects.directory, "--ui", "--threads", 1, "--output", output)
    url, port, prefix = track.wait_for_output(r"(http://127.0.0.1:(\d+)(/\w+/))").groups()
    viewer = Viewer.for_first_session(url)
    session = viewer.query["session"]
    preview = viewer.wait_for_frame(0)

    stalled, slow = (cleanup.enter_context(socket.socket()) for _ in range(2))
    stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    for connection in (stalled, slow):
        connection.connect(("127.0.0.1", int(port)))
    path = f"{prefix}api/view?session={session}&viewer=idle&width=640"
    line = f"GET {path} HTTP/1.1\r\nHost: localhost\r\n"
    stalled.sendall(f"{line}\r\n".encode())
    slow.sendall(f"{line}Cookie: ".encode())
    box = objects.get_first_box(objects.cameras[0])[1]
    viewer.post_edit(action="add", camera=objects.cameras[0], box=box, scene=preview["serial"])

    def has_exited():
        try:
            slow.send(b"a")
        except OSError:
            pass
        return track.process.poll() is not None

    wait_until(has_exited)
    assert track.wait() == 0


def test_server_shuts_down_with_active_viewer(start, connect):
    server = start(process_class=Server)
    Viewer(server.url, connect(server, open=DistractorClip().open_request).id).get_preview()
    server.process.send_signal(signal.SIGTERM)
    assert server.wait() == 0
