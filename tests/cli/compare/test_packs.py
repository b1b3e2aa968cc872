"""`pack`, and a pack as the baseline of `compare`."""

import gzip
import json

import pytest

from tests.support.served import write_model
from tests.support.studies import OWN, QUICK, candidate, decision, statuses


@pytest.fixture
def packed(bench, folder, monkeypatch):
    """Pack a study that rejected its one candidate, and take the baseline's file away."""

    def packed(*options):
        monkeypatch.setattr("pytest_shiftedx.study.packing.DRAWS", 60)
        monkeypatch.setattr("pytest_shiftedx.study.packing.CONVERSATIONS", 6)
        models = (
            write_model(folder / "m-BF16.gguf", "BF16"),
            write_model(folder / "m-Q2_K.gguf", "Q2_K", wrong=1),
        )
        bench("compare", *models, "--config=pool.json", "--margin=0.2", "--output=made", *options)
        status, output = bench("pack", "made", "--output=m.shiftedx")
        assert status == 0, output
        models[0].unlink()
        return json.loads(gzip.decompress((folder / "m.shiftedx").read_bytes()))

    return packed


def test_a_pack_holds_nothing_private_and_decides_without_its_model(bench, folder, packed):
    text = json.dumps(packed("--context=4096", "--cases=own.json", "--declare=host=Ada's laptop"))
    assert [
        each for each in (str(folder), "Question 1", "laptop", "127.0.0.1", "llama-server") if each in text
    ] == []
    models = (
        write_model(folder / "n-Q4_0.gguf", "Q4_0", name="Other", wrong=0.7),
        write_model(folder / "n-Q8_0.gguf", size=2000),
    )
    status, output = bench("compare", "m.shiftedx", *models, "--margin=0.2", "--output=out")
    assert status == 0, output
    assert (status, statuses(folder)) == (0, {"Q4_0": "rejected", "Q8_0": "cleared"}), output
    pick = decision(folder)["candidates"][1]
    assert (pick["cleared_to_tokens"], pick["wall_ratio"], pick["speed_ratio"]) == (4096, None, None)

    status, output = bench(
        "compare", "m.shiftedx", models[1], "--margin=0.2", "--context=2000", "--output=less"
    )
    assert (status, candidate(folder, "less")["cleared_to_tokens"]) == (0, 4096), output
    for option, message in [
        ("--context=8192", "reach 4,096 tokens"),
        ("--cases=own.json", "was asked otherwise"),
        ("--min-speedup=2", "no timings"),
    ]:
        status, output = bench("compare", "m.shiftedx", models[1], option)
        assert (status, message in output) == (4, True), output


def test_a_pack_that_runs_out_decides_nothing_and_one_that_was_changed_is_refused(bench, folder, packed):
    pack, model = packed("--context=0"), write_model(folder / "n.gguf")
    status, output = bench("compare", "m.shiftedx", model, "--margin=0.02", "--output=out")
    assert (status, statuses(folder), "The cases ran out" in output) == (1, {"n": "undecided"}, True), output

    def refusal(data):
        (folder / "bad.shiftedx").write_bytes(
            data if isinstance(data, bytes) else gzip.compress(json.dumps(data).encode())
        )
        status, output = bench("compare", "bad.shiftedx", model)
        assert status == 4, output
        return output

    def with_workload(**fields):
        return pack | {"workload": pack["workload"] | fields}

    assert "is no whole pack" in refusal((folder / "m.shiftedx").read_bytes()[:500])
    assert "is no whole pack" in refusal(b"<html>")
    assert "command: unknown key" in refusal(pack | {"command": "touch made-by-a-pack"})
    assert "options.serve" in refusal(pack | {"options": {"serve": "touch made-by-a-pack {port}"}})
    assert "label" in refusal(pack | {"label": "../up"})
    assert "lora is no plain setting" in refusal(with_workload(request={"lora": [{"id": 0}]}))
    assert "no such agentic lane" in refusal(with_workload(lanes={"agentic": {}}))
    assert "the cases have changed" in refusal(with_workload(seed=99))
    assert "row 1 is of no case" in refusal(pack | {"rows": [pack["rows"][0] | {"lane": "summary"}]})
    assert "can only be the baseline" in bench("compare", model, "m.shiftedx")[1]


def test_what_cannot_be_packed_is_refused(bench, folder):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert "is no folder of a `compare`" in bench("pack", "bin", "--output=m.shiftedx")[1]
    bench("compare", *models, *OWN, "--output=own")
    assert "only your own cases, which are private" in bench("pack", "own", "--output=m.shiftedx")[1]
    bench("compare", *models, *QUICK)
    assert "must end in .shiftedx" in bench("pack", "out", "--output=a.gguf")[1]
    write_model(models[0], "F16", wrong=1)
    assert "gone or have changed" in bench("pack", "out", "--output=m.shiftedx")[1]
    assert not (folder / "m.shiftedx").exists()
