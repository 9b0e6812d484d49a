"""Sessions whose snapshots exceed the message limit."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import epipole
import grpc
import pytest
from epipole.v1 import service_pb2
from support import Valkey

TARGET_COUNT = 24
FLAGS = ("--max-message-mib", 1, "--snapshot-interval-s", 0.01)


def open_large_session(scene, client):
    session = client.open(scene.rig, jpeg_quality=90)
    for index in range(TARGET_COUNT):
        session.add(f"copy{index}", {"cam1": scene.boxes["cam1"]})
    return session


@pytest.fixture(scope="module")
def large_baseline(scene, server):
    """The snapshot after the first frame set, and the targets of the second."""
    with open_large_session(scene, epipole.Client(server.address)) as session:
        session.track(scene.frames[0])
        snapshot = session.snapshot()
        assert len(snapshot) > 1 << 20
        return snapshot, session.track(scene.frames[1]).targets


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_survives_failover(scene, start_server, large_baseline, tmp_path, stop_signal, has_store):
    with contextlib.ExitStack() as stack:
        store = ("--store", stack.enter_context(Valkey(tmp_path)).url) if has_store else ()
        first, second, moves = start_server(*FLAGS, *store), start_server(*FLAGS, *store), []
        client = epipole.Client([first.address, second.address], on_move=moves.append)
        with open_large_session(scene, client) as session:
            session.track(scene.frames[0])
            first.process.send_signal(stop_signal)
            first.process.wait()
            assert session.track(scene.frames[1]).targets == large_baseline[1]
    assert [move.frames_to_replay for move in moves] == [0]


def test_resumes_from_snapshot_and_checkpoint(scene, start_server, large_baseline):
    snapshot, expected_targets = large_baseline
    client = epipole.Client(start_server(*FLAGS).address)
    from_snapshot = client.resume(snapshot)
    assert from_snapshot.snapshot() == snapshot
    with client.resume(from_snapshot.checkpoint(), jpeg_quality=90) as from_checkpoint:
        assert from_checkpoint.track(scene.frames[1]).targets == expected_targets
    with pytest.raises(epipole.Error, match="corrupt"):
        client.resume(snapshot[: len(snapshot) * 3 // 4])


def test_sends_one_message_to_server_without_chunk_support():
    received_sizes = []

    def track(requests, context):
        received_sizes.append(len(next(requests).resume.snapshot.state))
        if received_sizes[-1] == 0:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "snapshot: it is corrupt")
        yield service_pb2.TrackResponse(opened={"session_id": "resumed"}).SerializeToString()
        list(requests)

    handler = grpc.stream_stream_rpc_method_handler(track, service_pb2.TrackRequest.FromString)
    service = grpc.method_handlers_generic_handler("epipole.v1.TrackerService", {"Track": handler})
    server = grpc.server(ThreadPoolExecutor(2), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with epipole.Client(f"127.0.0.1:{port}", failover=False).resume(bytes(2 << 20)) as session:
            assert session.info.session_id == "resumed"
    finally:
        server.stop(None)
    assert received_sizes == [0, 2 << 20]
