import json
import sys
from pathlib import Path

import pytest

from tests.support.quiz import questions
from tests.support.studies import POOL


@pytest.fixture(autouse=True)
def files(folder, monkeypatch):
    (folder / "pool.json").write_text(json.dumps(POOL))
    (folder / "own.json").write_text(json.dumps(questions(60)))
    (folder / "bin").mkdir()
    checkout = Path(__file__).parents[3]
    script = f'#!/bin/sh\nPYTHONPATH="{checkout}" exec "{sys.executable}" -m tests.support.served "$@"\n'
    (folder / "bin" / "llama-server").write_text(script)
    (folder / "bin" / "llama-server").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=":")
