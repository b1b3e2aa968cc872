"""The examples of the page on the protocol work through the plugin."""

import json
import re
from pathlib import Path

from tests.support.quiz import pupil, quiz

PAGE = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
SERIES = "--shiftedx-protocol=series.json"


def example(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def declare(**declared):
    return [f"--shiftedx-declare={key}={value}" for key, value in declared.items()]


def test_the_example_series_stops_a_run_before_its_first_request(run, serve, folder):
    (folder / "series.json").write_text(example("json"))
    server = serve(pupil())
    finished = run(server, SERIES, *declare(quant="Q4KM", runtime_commit="3653e6d"), lanes=quiz(2))
    assert (finished.status, server.requests) == (10, [])
    assert "unlisted-quant" in finished.output
    assert run(server, SERIES, *declare(quant="Q4_K_M", runtime_commit="3653e6d"), lanes=quiz(2)).status == 0


def test_the_steps_for_a_new_build(run, serve, folder, bench):
    series = {"builds": ["1111111"]}
    (folder / "series.json").write_text(json.dumps(series))
    server, new = serve(pupil()), [SERIES, "--shiftedx-label=new", *declare(runtime_commit="2222222")]
    assert run(server, SERIES, *declare(runtime_commit="1111111"), lanes=quiz(2), output="old").status == 0
    assert run(server, *new, lanes=quiz(2)).status == 10
    anchor = run(server, *new, "--shiftedx-baseline=old", lanes=quiz(2), output="anchor")
    assert anchor.status == 0
    (folder / "series.json").write_text(json.dumps(series | {"anchors": anchor.summary["anchors"]}))
    assert run(server, *new, lanes=quiz(3)).status == 0
    assert "Anchor of build 2222222 against 1111111" in bench("summarize", "run")[1]


def test_the_example_rule_plugs_in_and_a_protocol_can_switch_it_off(run, serve, folder):
    (folder / "conftest.py").write_text(example("python").replace("> 1", "> 0"))
    finished = run(serve(pupil()), lanes=quiz(1))
    assert finished.status == 10
    assert "Run without -n." in finished.output
    off = {"one-worker": {"description": "", "way_out": "", "in_force": False}}
    (folder / "series.json").write_text(json.dumps({"rules": off}))
    assert run(serve(pupil()), SERIES, lanes=quiz(1)).status == 0
