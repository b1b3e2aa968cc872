"""The benchmark runs in a checkout in which only the product is installed."""

import subprocess
import sys
from pathlib import Path

RUN = """
import sys, pytest
sys.modules["tests.support"] = None  # importing it now fails
options = ["--shiftedx-endpoint=http://127.0.0.1:9", "--shiftedx-config=drift-v1"]
sys.exit(pytest.main(["--collect-only", "-q", *options]))
"""


def test_a_benchmark_run_loads_none_of_our_test_set_up():
    root = Path(__file__).parent.parent
    done = subprocess.run([sys.executable, "-c", RUN], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "cases/test_drift.py::test_drift[" in done.stdout
