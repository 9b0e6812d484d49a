import epipole
import pytest
from grpc import StatusCode
from support import TOKEN, Server, create_certificate, issue_certificate


def get_error(address, **options):
    with pytest.raises(epipole.Error) as failure:
        epipole.Client(address, open_timeout_s=0, **options).list_models()
    assert TOKEN not in str(failure.value)
    return failure.value


def test_token_authenticates_over_tls(scene, tls_server, baseline, tmp_path):
    address, tls = tls_server.address, epipole.Tls(tls_server.directory / "ca.crt")
    client = epipole.Client(address, tls=tls, token_file=tls_server.directory / "token.txt")
    with scene.open_session(client) as session:
        assert session.track(scene.frames[0]) == baseline[0]
    named_tls = epipole.Tls(tls.ca_file, server_name="tracker")
    assert epipole.Client(address, tls=named_tls, token=TOKEN).list_models()

    assert get_error(address, tls=tls).code is StatusCode.UNAUTHENTICATED
    assert get_error(address, tls=tls, token="x" * 20).code is StatusCode.UNAUTHENTICATED
    assert "one word" in str(get_error(address, tls=tls, token=f"{TOKEN}\nx: y"))
    assert "none.txt" in str(get_error(address, tls=tls, token_file=tmp_path / "none.txt"))
    create_certificate(tmp_path, "other")
    for invalid in epipole.Tls(tmp_path / "other.crt"), epipole.Tls(tls.ca_file, server_name="x"):
        assert get_error(address, tls=invalid, token=TOKEN).code is StatusCode.UNAVAILABLE


def test_token_requires_tls_unless_insecure(server):
    with pytest.raises(ValueError, match="without TLS"):
        epipole.Client(server.address, token=TOKEN)
    assert epipole.Client(server.address, token=TOKEN, insecure=True).list_models()


def test_client_certificate_identifies_tenant(scene, tmp_path):
    with Server.with_tls(tmp_path, "--tls-client-ca", "ca.crt") as server:
        issue_certificate(tmp_path, "client")
        tls = epipole.Tls(*(tmp_path / name for name in ("ca.crt", "client.crt", "client.key")))
        with epipole.Client(server.address, tls=tls).open(scene.rig) as session:
            assert session.info.model == "sam2"
        anonymous = epipole.Tls(tls.ca_file)
        assert get_error(server.address, tls=anonymous, token=TOKEN).code is StatusCode.UNAVAILABLE
