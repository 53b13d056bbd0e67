import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sounds import write_classes

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_network.py"


@pytest.mark.usefixtures("torchaudio")
def test_it_learns_in_a_plain_loop_and_under_lightning(tmp_path):
    pytest.importorskip("lightning")
    command = [sys.executable, EXAMPLE, write_classes(tmp_path / "recordings"), tmp_path / "model"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stdout
    assert "it fits" in printed
    assert [int(accuracy) >= 90 for accuracy in re.findall(r"(\d+)% of the training", printed)] == [True] * 3
