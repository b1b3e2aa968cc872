"""The manual's example series and rule work through the plugin."""

import json
import re
from pathlib import Path

from tests.support.quiz import pupil, quiz

DOCS = Path(__file__).parents[2] / "docs"
SERIES = "--shiftedx-protocol=series.json"


def declare(**declared):
    return [f"--shiftedx-declare={key}={value}" for key, value in declared.items()]


def test_the_example_series_stops_a_run_before_its_first_request(run, serve, folder):
    (folder / "series.json").write_text(re.search(".*my-series.*", (DOCS / "formats.md").read_text())[0])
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
    anchor = run(
        server, *new, "--shiftedx-baseline=old", "--shiftedx-gate=significant", lanes=quiz(2), output="anchor"
    )
    assert anchor.status == 0
    (folder / "series.json").write_text(json.dumps(series | {"anchors": anchor.summary["anchors"]}))
    assert run(server, *new, lanes=quiz(3)).status == 0
    assert "Anchor of build 2222222 against 1111111" in bench("summarize", "run")[1]


def test_the_example_rule_plugs_in_and_a_protocol_can_switch_it_off(run, serve, folder):
    (folder / "conftest.py").write_text((DOCS / "examples/plugin.py").read_text())
    hot = "--shiftedx-request=temperature=1.5"
    finished = run(serve(pupil()), hot, lanes=quiz(1))
    assert finished.status == 10
    assert "Lower it." in finished.output
    off = {"low-temperature": {"description": "", "way_out": "", "in_force": False}}
    (folder / "series.json").write_text(json.dumps({"rules": off}))
    assert run(serve(pupil()), SERIES, hot, lanes=quiz(1)).status == 0
