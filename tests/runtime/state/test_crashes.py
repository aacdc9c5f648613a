"""`kill -9`. The long form is `python -m benchmarks.crashes`."""

import random
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from benchmarks.crashes.traffic import Traffic
from benchmarks.crashes.trial import Trial, in_files, in_kafka
from monitor.runtime.join import Join
from monitor.runtime.state.store import Store
from tests.runtime.state.messages import Message, match

IDS_PER_SAVE = 50


@pytest.fixture(scope="module", params=[False, True], ids=["paired", "joined"])
def traffic(request):
    return Traffic(400_000 if request.param else 1_600_000, join=request.param)


@pytest.mark.parametrize("source", ["file", "kafka"])
def test_kills_under_load_change_no_count_and_no_alert(source, traffic, request, tmp_path):
    filled = (
        in_files(traffic, tmp_path)
        if source == "file"
        else in_kafka(traffic, request.getfixturevalue(source))
    )
    trial = Trial(traffic, filled, tmp_path)
    firings = {key[2][1]: times for key, times in trial.alerts.items() if key[0].endswith("firings_total")}
    assert firings == {"B": 1, "C": 1}
    trial.survive(kills=2)


def save_for_ever(folder):
    with Store(folder) as store:
        state, join = store.load() or {"saves": 0}, Join(store, 60)
        for saves in count(state["saves"] + 1):
            match(join, *(Message(f"{saves}.{number}", 0, "A") for number in range(IDS_PER_SAVE)))
            store.save({"saves": saves, "counts": np.full(20_000, saves)}, now_ms=0)
            if saves == state["saves"] + 1:
                print(flush=True)


def test_a_kill_in_the_middle_of_a_save_leaves_one_whole_moment(tmp_path):
    moments, before = random.Random(0), 0
    for _ in range(6):
        command = [sys.executable, "-m", "tests.runtime.state.test_crashes", tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[3]) as child:
            child.stdout.readline()
            time.sleep(moments.uniform(0, 0.1))
            child.kill()
        with Store(tmp_path) as store:
            state = store.load()
            assert state["saves"] > before
            assert set(state["counts"]) == {state["saves"]}
            assert Join(store, 60).health().pending["prediction"] == IDS_PER_SAVE * state["saves"]
            before = state["saves"]


if __name__ == "__main__":
    save_for_ever(Path(sys.argv[1]))
