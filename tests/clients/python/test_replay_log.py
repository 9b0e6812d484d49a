import random

import pytest
from epipole._replay_log import ReplayLog
from epipole.v1.frames_pb2 import FrameSet
from epipole.v1.service_pb2 import TrackResponse


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_delivers_each_response_once_and_replays_state(seed, live):
    rng = random.Random(seed)
    log = ReplayLog(live, keeps_requests=True)
    added, changes, in_flight, state, checkpoint_state = 0, set(), [], [], []
    while added < 200 or log.pending:
        sample = rng.random()
        if sample < 0.3 and added < 200 and log.has_capacity(4):
            changes |= {added} if rng.random() < 0.1 else set()
            header = FrameSet(number=added, remove=["a"] if added in changes else [])
            log.add_request(b"%d" % added, header, {}, {})
            added += 1
        elif 0.3 <= sample < 0.6 and log.has_next(4):
            in_flight.append(int(log.take_next_request()))
        elif 0.6 <= sample < 0.97 and in_flight:
            number = in_flight.pop(0)
            if number % 7 == 3:
                log.record_response(TrackResponse(rejected={"frame": number}))
                continue
            state.append(number)
            log.record_response(TrackResponse(result={"frame": number, "warnings": [str(state)]}))
            if rng.random() < 0.2:
                log.checkpoint()
                checkpoint_state = state[:]
        elif sample >= 0.97:
            log.rewind()
            in_flight, state = [], checkpoint_state[:]
        assert len(in_flight) <= 4

    tracked = []
    for number, response in zip(range(200), log.responses, strict=True):
        kind = response.WhichOneof("response")
        assert getattr(response, kind).frame == number
        assert kind != "skipped" or (live and number not in changes)
        if kind == "result":
            tracked.append(number)
            assert response.result.warnings == [str(tracked)]


def test_live_log_drops_old_frames_but_keeps_changes():
    log = ReplayLog(live=True, keeps_requests=True, max_live_bytes=300)
    for number in range(10):
        header = FrameSet(number=number, remove=["a"] if number == 1 else [])
        log.add_request(bytes([number]) * 100, header, {}, {})
        log.take_next_request()
        log.record_response(TrackResponse(result={"frame": number}))
    assert log.count_bytes() == 300
    log.rewind()
    assert [entry.frame for entry in log.to_replay] == [1, 8, 9]
