"""Speed is the time to an answer, between timings that are alike."""

from datetime import timedelta

import pytest

from pytest_shiftedx import load_run
from tests.support.faults import delta, events
from tests.support.quiz import number_of, pupil
from tests.support.records import START, make_run, summary_of
from tests.support.served import write_model
from tests.support.studies import OWN, candidate, decision


def paced(tokens, seconds):
    """Return a model that streams so many tokens, each after so long."""

    def model(body):
        if number_of(body) is None:
            return "ok"
        thought = [
            step for n in range(tokens - 1) for step in (delta({"reasoning_content": f"{n} "}), seconds)
        ]
        usage = {"choices": [], "usage": {"prompt_tokens": 50, "completion_tokens": tokens}}
        return events(*thought, delta({"content": pupil()(body)}, "stop"), usage, "[DONE]")

    return model


@pytest.mark.parametrize("order", [1, -1])
def test_the_quickest_to_an_answer_is_picked_and_not_the_fastest_decoder(bench, serve, folder, order):
    named = [f"wordy={serve(paced(60, 0.003)).url}", f"brief={serve(paced(3, 0.01)).url}"][::order]
    bench("compare", f"a={serve(paced(3, 0.01)).url}", *named, "--prefer=speed", *OWN)
    assert decision(folder)["pick"] == "brief"


@pytest.mark.parametrize(("limit", "status"), [((), "cleared"), (("--min-speedup=2",), "rejected")])
def test_a_stored_baseline_is_timed_again_or_gives_no_ratio(bench, serve, folder, limit, status):
    base = serve(paced(3, 0.04))
    assert bench("compare", f"a={base.url}", f"b={serve(pupil()).url}", *OWN)[0] == 0
    base.model = paced(3, 0.01)
    bench("compare", "out", f"c={serve(paced(3, 0.01)).url}", "--margin=0.2", "--output=second", *limit)
    found = candidate(folder, "second")
    assert found["status"] == status
    assert (found["speed_ratio"] is None) == (not limit)


def test_no_decode_speed_is_shown_of_another_number_of_workers(bench, serve, folder):
    model = paced(20, 0.001)
    bench("compare", f"a={(base := serve(model)).url}", f"b={serve(model).url}", *OWN)
    assert decision(folder)["baseline_result"]["decode_tok_s"]
    base.close()
    bench("compare", "out", f"c={serve(model).url}", "--margin=0.2", "--workers=2", "--output=second")
    assert candidate(folder, "second")["decode_tok_s"]
    assert decision(folder, "second")["baseline_result"]["decode_tok_s"] is None


@pytest.mark.parametrize(("later", "ratio"), [(timedelta(minutes=5), 1), (timedelta(hours=2), None)])
def test_runs_that_are_far_apart_in_time_give_no_ratio(later, ratio):
    runs = make_run("a", quality="PPPP"), make_run("b", quality="PPPP", row={"started_at": START + later})
    [comparison] = summary_of(*runs, baseline="a").comparisons
    assert (comparison.speed_ratio, comparison.wall_ratio) == (ratio, ratio)


@pytest.mark.parametrize(("on_cpu", "share", "has_ratio"), [(400, 0.6, False), (10, 0.98, True)])
def test_unlike_placements_give_no_ratio(bench, folder, on_cpu, share, has_ratio):
    models = (
        write_model(folder / "a.gguf", "F16", buffers={"CPU_Mapped": on_cpu, "CUDA0": 600}),
        write_model(folder / "b.gguf", buffers={"CUDA0": 500}),
    )
    assert bench("compare", *models, *OWN)[0] == 0
    assert load_run("out/a").manifest.server.gpu_share == share
    assert (candidate(folder)["wall_ratio"] is not None) == has_ratio
