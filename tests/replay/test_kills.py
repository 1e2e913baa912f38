import itertools
import os

import pytest
from support.killable import trial

KILLS = int(os.environ.get("INVOCANT_TEST_KILLS", 10))


@pytest.mark.timeout(300 + 10 * KILLS)
def test_a_run_that_is_killed_at_random_repeats_nothing_and_loses_nothing(store_url, tmp_path):
    kills = unknown = 0
    for seed in itertools.count():
        made, reported = trial(store_url, seed, tmp_path)
        kills, unknown = kills + made, unknown + reported
        if kills >= KILLS:
            break
    print(f"{kills} kills in {seed + 1} runs; {unknown} tool calls were reported as unknown")
