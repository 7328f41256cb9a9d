"""No input from outside makes its reader take more than a few hundred MiB."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzzing.capped import TARGETS


@pytest.mark.parametrize("rounds", [60, pytest.param(10_000, marks=pytest.mark.soak)])
@pytest.mark.parametrize("target", TARGETS)
def test_under_a_memory_cap(target, rounds):
    command = [sys.executable, "-Xfaulthandler", "-m", "tests.fuzzing.capped", target, str(rounds)]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-3000:]
