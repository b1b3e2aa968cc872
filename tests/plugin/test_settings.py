import re
from pathlib import Path

import pytest

from pytest_shiftedx.options import OPTIONS
from tests.support.quiz import number_of, pupil, quiz
from tests.support.tokenizers import PLAIN, counter, saved_tokenizer

ONE_CONTEXT_CASE = {
    "context": {"cases": [{"family": "single-fact", "tokens": 512, "position": 0.5, "query": "after"}]}
}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shiftedx-trials=0", "--shiftedx-trials: Input should be greater than or equal to 1"),
        ("--shiftedx-min-accuracy=80", "--shiftedx-min-accuracy: Input should be less than or equal to 1"),
        ("--shiftedx-timeout=nan", "--shiftedx-timeout"),
        ("--shiftedx-profile=audio", "'auto', 'text' or 'vision', not 'audio'"),
        ("--shiftedx-label=", "--shiftedx-label: is empty"),
        ("--shiftedx-declare=quant", "expected KEY=VALUE"),
        ("--shiftedx-declare=qaunt=Q4", "try quant"),
        ("--shiftedx-declare=context_window=32k", "a number of tokens"),
        ("--shiftedx-request=temperature=0,7", "--shiftedx-request: temperature"),
        ("--shiftedx-request=Top-P=0.9", "is spelt top_p"),
        ("--shiftedx-request=stream=true", "is set by the stream option"),
        ('--shiftedx-request=chat_template_kwargs={"enable_thinking":false}', "set by the thinking setting"),
        ("--shiftedx-declare=host=caf\udce9", "--shiftedx-declare: is not UTF-8"),
        ("--shiftedx-config=~no-such-user/mine.json", "no such file"),
        pytest.param(f"--shiftedx-baseline={'x' * 300}", "name too long", id="long-path"),
        ("--setup-only", "--setup-plan shows"),
        ("--shiftedx-config=quant-gate", "did you mean quant-gate-v1?"),
        ("--shiftedx-config=nowhere/demo-v1.json", "no such file"),
        ("--shiftedx-cases=missing.csv", "missing.csv"),
        ("--shiftedx-baseline=missing", "missing"),
        ("--shiftedx-dialect=lama", "llama.cpp"),
        ("--shiftedx-api-key-env=NOT_SET_ANYWHERE", "NOT_SET_ANYWHERE"),
        ("--shiftedx-serve=true", "give only one of"),
        ("--shiftedx-gate=non-inferior", "needs --shiftedx-baseline"),
        ("--shiftedx-stop-early", "needs --shiftedx-baseline"),
        ("--shiftedx-endpoint=http://127.0.0.1:1", "add -n 2"),
        ("--shiftedx-variants=mtplx-parity-v1 --shiftedx-thinking=on", "disagrees with the variant ar"),
        ("--shiftedx-variants=mtplx-parity-thinking-v1 --shiftedx-reasoning-effort=low", "at medium effort"),
        ("--shiftedx-variants=mtplx-parity-v1 --shiftedx-request=depth=2", "sets depth"),
    ],
)
def test_bad_options_are_named_before_any_request(serve, run, arguments, message):
    server = serve(pupil())
    finished = run(server, *arguments.split(), lanes=quiz(1))
    assert (finished.status, server.requests) == (4, [])
    assert message in finished.output
    assert "Traceback" not in finished.output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"lanes": {},\n "seed": 1,}', "mine.json, line 2"),
        ('{"lanes": {"qualty": {}}}', "did you mean quality?"),
        ('{"lanes": {"quality": {"cuont": 3}}}', "lanes.quality.cuont: unknown key"),
        ('{"lanes": {"tools": {}, "tools": {}}}', "'tools' is given twice"),
        ('{"schema_version": 2, "lanes": {}}', "schema_version"),
        ("[" * 100_000, "nested too deeply"),
        ('{"lanes": {}, "request": {"x": ' + "[" * 300 + "]" * 300 + "}}", "line 1: is nested too deeply"),
        ('{"lanes": {},\n"name": "\\ud800"}', "line 2: holds a broken escape"),
    ],
    ids=range(8),
)
def test_a_bad_config_names_the_place(serve, run, folder, text, message):
    (folder / "mine.json").write_text(text)
    finished = run(serve(), "--shiftedx-config=mine.json")
    assert finished.status == 4
    assert message in finished.output


def test_a_misspelt_lane_in_a_variant_file_is_named(serve, run, folder):
    (folder / "mine.json").write_text('{"variants": [{"name": "a", "skip_lanes": {"Visoin": "no images"}}]}')
    finished = run(serve(), "--shiftedx-variants=mine.json", lanes=quiz(1))
    assert finished.status == 4
    assert "mine.json: there is no lane Visoin; did you mean vision?" in finished.output


def test_ini_keys_serve_as_options_and_yield_to_flags(serve, pytester, folder):
    server = serve(pupil())
    (folder / "mine.csv").write_text("id,prompt,expected\nq0,Question 0?,a0\n")
    pytester.makeini(
        f"""
        [pytest]
        shiftedx_endpoint = {server.url}
        shiftedx_cases = mine.csv
        shiftedx_trials = 3
        shiftedx_request =
            temperature=0.5
            max_tokens=64
        """
    )
    pytester.runpytest("--shiftedx-trials=2").assert_outcomes(passed=2)
    sent = [body for body in server.requests if number_of(body) == 0]
    assert [(body["temperature"], body["max_tokens"]) for body in sent] == [(0.5, 64)] * 2


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_only_exact_token_cases_need_a_tokenizer(serve, run, workers):
    lanes = quiz(1) | ONE_CONTEXT_CASE
    refused = run(serve(pupil()), *workers, lanes=lanes)
    assert refused.status == 4
    assert "--shiftedx-tokenizer" in refused.output
    assert run(serve(pupil()), "-k", "custom", *workers, lanes=lanes).status == 0


@pytest.mark.parametrize(
    ("has_switch", "arguments", "expected"),
    [
        (True, [], (True, "medium")),
        (True, ["--shiftedx-reasoning-effort=HIGH"], (True, "high")),
        (True, ["--shiftedx-thinking=off"], (False, None)),
        (False, [], (None, None)),
    ],
)
def test_thinking_goes_to_the_template_and_the_request_alike(
    serve, run, folder, has_switch, arguments, expected
):
    tokenizer = saved_tokenizer(folder, thinking=has_switch)
    finished = run(serve(count=counter(tokenizer), name=str(tokenizer)), *arguments, lanes=ONE_CONTEXT_CASE)
    [variant] = finished.manifest["variants"]["variants"]
    assert (variant["thinking"], variant["reasoning_effort"]) == expected
    assert finished.rows[0]["telemetry"]["prompt_tokens"] == 512
    assert len(finished.manifest["tokenizer"]["template_sha256"]) == 64


def test_template_settings_of_the_run_reach_the_tokenizer(serve, run, folder):
    tokenizer = saved_tokenizer(folder, template="{{ persona }}" + PLAIN)
    persona = '--shiftedx-request=chat_template_kwargs={"persona": "You are a careful clerk."}'
    finished = run(serve(count=counter(tokenizer), name=str(tokenizer)), persona, lanes=ONE_CONTEXT_CASE)
    assert [(row["outcome"], row["telemetry"]["prompt_tokens"]) for row in finished.rows] == [
        ("unparsed", 512)
    ]


def test_a_template_too_long_for_a_case_is_explained(serve, run, folder):
    tokenizer = saved_tokenizer(folder, template="A long preamble. " * 200 + PLAIN)
    finished = run(serve(count=counter(tokenizer), name=str(tokenizer)), lanes=ONE_CONTEXT_CASE)
    assert "error: 512 tokens are too few" in finished.output
    assert "InputError" not in finished.output


def test_the_manual_lists_every_option():
    manual = (Path(__file__).parents[2] / "docs" / "options.md").read_text()
    assert re.findall(r"^- `(--shiftedx-[a-z-]+)", manual, re.MULTILINE) == [
        option.flag for option in OPTIONS
    ]
