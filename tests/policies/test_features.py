"""Many contexts at once must mean what they mean one by one."""

import numpy as np
import pytest

from lagwise import Client, UsageError
from lagwise.config.loading import config_from
from lagwise.features import Features

NAMES = ["p", "q"]


@pytest.mark.parametrize(
    "contexts",
    [np.array([[0.1, 2], [3, 4]]), [[0.1, 2], [3, 4]], [{"q": 2, "p": 0.1, "other": "x"}] * 2],
)
def test_a_batch_logs_the_contexts_that_single_calls_do(contexts):
    table = {"arms": ["a", "b"], "policy": "linucb", "features": NAMES}
    client = Client(config_from({"experiments": {"home": table}}), offline=True)
    singly = [client.choose("home", context).context for context in contexts]
    assert [each.context for each in client.choose_batch("home", contexts=contexts)] == singly


@pytest.mark.parametrize("bad", [np.float64("nan"), np.float16("inf"), np.int64(-(2**63)), 2e9])
def test_a_matrix_with_a_value_out_of_range_is_refused(bad):
    with pytest.raises(UsageError, match="feature 'q'"):
        Features(NAMES, {}).encode(np.array([[0, bad]], type(bad)))
