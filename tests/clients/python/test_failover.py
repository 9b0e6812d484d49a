import asyncio
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import epipole
import pytest
from grpc import StatusCode
from support import Valkey, find_unused_port, wait_until

LONG_SNAPSHOT_INTERVAL = ("--snapshot-interval-s", 900)


@pytest.mark.parametrize("regions", [False, True])
def test_failover_with_frames_in_flight_preserves_results(scene, server, start_server, regions):
    primary, moves, results = start_server(*LONG_SNAPSHOT_INTERVAL), [], []
    unused_address = f"127.0.0.1:{find_unused_port()}"
    client = epipole.Client([unused_address, primary.address, server.address], on_move=moves.append)
    with scene.open_session(client, regions=regions) as session:
        session_id = session.info.session_id
        for result in session.track_all(scene.frames):
            results.append(result)
            if result.frame == 4:
                primary.kill()
        assert session.info.session_id == session_id
    assert results == scene.track(server.address, regions=regions)
    assert len(moves) == 1 and moves[0].frames_to_replay >= 5
    assert primary.address in str(moves[0].cause)


def test_drain_hands_off_without_replay(scene, server, start_server, baseline):
    draining, moves = start_server(*LONG_SNAPSHOT_INTERVAL), []

    async def main():
        client = epipole.AsyncClient([draining.address, server.address], on_move=moves.append)
        async with await client.open(scene.rig) as session:
            session.add(scene.target, scene.boxes)
            for frames in scene.frames[:3]:
                await session.send(frames)
            draining.process.terminate()
            assert await asyncio.to_thread(draining.process.wait) == 0
            return [result async for result in session.track_all(scene.frames[3:6])]

    assert asyncio.run(main()) == baseline[:6]
    assert [move.frames_to_replay for move in moves] == [0]


def test_live_session_fails_over_from_stalled_server(scene, server, start_server, baseline):
    stalled, moves = start_server(*LONG_SNAPSHOT_INTERVAL), []
    client = epipole.Client(f"{stalled.address}, {server.address}", on_move=moves.append)
    with scene.open_session(client, live=True) as session:
        results = [session.track(frames) for frames in scene.frames[:4]]
        stalled.process.send_signal(signal.SIGSTOP)
        results += [session.track(frames) for frames in scene.frames[4:6]]
    assert results == baseline[:6]
    assert "stall_timeout_s" in str(moves[0].cause) and moves[0].frames_to_replay == 4


def test_checkpoint_survives_reconnect_timeout(scene, server, start_server, baseline):
    primary = start_server("--snapshot-interval-s", 0.01)
    session = scene.open_session(epipole.Client(primary.address, reconnect_timeout_s=0.2))
    addresses = [primary.address, server.address]
    no_failover = scene.open_session(epipole.Client(addresses, failover=False))
    for frames in scene.frames[:4]:
        session.track(frames)
    listed = epipole.Client(addresses).list_sessions()
    assert session.info.session_id in [info.session_id for info in listed.sessions]
    primary.kill()
    with pytest.raises(epipole.Error, match="no server resumed the session"), session:
        session.track(scene.frames[4])
    with pytest.raises(epipole.Error, match=primary.address), no_failover:
        no_failover.send(scene.frames[0])
    assert epipole.Client(addresses).list_sessions().partial
    with pytest.raises(epipole.Error, match=primary.address) as failure:
        epipole.Client(primary.address, open_timeout_s=0.1).open(scene.rig)
    assert failure.value.code is StatusCode.UNAVAILABLE

    checkpoint = pickle.loads(pickle.dumps(session.checkpoint()))
    with epipole.Client(server.address).resume(checkpoint) as resumed:
        assert resumed.info.session_id == session.info.session_id
        first = resumed.info.last_frame + 1
        assert list(resumed.track_all(scene.frames[first:6])) == baseline[first:6]


def test_session_and_watcher_resume_from_store(scene, start_server, tmp_path):
    with Valkey(tmp_path) as valkey, ThreadPoolExecutor() as pool:
        first, second = (start_server("--store", valkey.url) for _ in range(2))
        client = epipole.Client([first.address, second.address], reconnect_timeout_s=5)
        session = scene.open_session(client)
        session_id = session.info.session_id
        wait_until(lambda: session.track(scene.frames[0]).durable)
        watch = client.watch(session_id)
        watched = pool.submit(next, watch)
        sent = {}
        while not watched.done():
            result = session.track(scene.frames[0])
            sent[result.frame] = result
        assert watched.result().result == sent[watched.result().result.frame]

        session.abort()
        wait_until(lambda: epipole.Client(second.address).get_session(session_id).info.detached)
        first.kill()
        with client.resume(session_id) as resumed:
            assert resumed.info.last_frame == max(sent)
            # The watcher must fail over too.
            watched = pool.submit(lambda: next(w for w in watch if w.result.frame not in sent))
            while not watched.done():
                resumed.track(scene.frames[1])
            assert watched.result().result.targets[scene.target].views["cam1"].visible
        list(watch)  # The iterator ends with the session.
        with pytest.raises(epipole.Error) as failure:
            client.resume(session_id)
        assert failure.value.code is StatusCode.NOT_FOUND
