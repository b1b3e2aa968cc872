import hashlib
import json
from pathlib import Path

import pytest

MANIFEST = {
    "model": "sorter",
    "model_revision": "r7",
    "prompt_revision": "p2",
    "hardware": "a laptop",
    "confidence_method": "made up for this test",
    "notes": {"temperature": 0.5},
}
LABELS = {"p1": "Café au lait", "p2": "tea", "p3": "tea", "p4": "7", "p5": "water"}
RECORDS = [
    {"id": "p1", "answer": " CAFÉ  au lait", "confidence": 1, "latency_ms": 40},
    {"id": "p2", "answer": "tea.", "confidence": 0.8, "latency_ms": 10},
    {"id": "p3", "answer": "tea", "confidence": 0.6, "latency_ms": 30.5},
    {"id": "p4", "answer": "7.0", "confidence": 0, "latency_ms": 20},
]


def save(name, value):
    Path(name).write_text(json.dumps(value))
    return name


def recording(name="in.json", **changes):
    return save(
        name, {"manifest": MANIFEST, "source": "a test", "labels": LABELS, "records": RECORDS} | changes
    )


def receipt(ids=LABELS, **changes):
    partitions = {"train": [{"id": "t"}], "test": [{"id": id, "group": id, "text": id} for id in ids]}
    return save("audit.json", {"schema_version": 1, "usable": True, "partitions": partitions} | changes)


@pytest.fixture
def card(bench):
    def card(*args, status=0):
        found, output = bench("scorecard", *args, "--output", "card.json")
        assert found == status, output
        return json.loads(Path("card.json").read_text(), parse_float=lambda text: round(float(text), 9))

    return card


def test_the_scorecard_has_the_reference_keys_and_definitions(card):
    labels = b'{"p1":"Caf\\u00e9 au lait","p2":"tea","p3":"tea","p4":"7","p5":"water"}'
    assert card(recording()) == {
        "schema_version": 1,
        "manifest": MANIFEST | {"dataset_sha256": hashlib.sha256(labels).hexdigest()},
        "correct": 2,
        "total": 5,
        "accuracy": 0.4,
        "coverage": 0.8,
        "calibration": {
            "ece": 0.3,
            "bins": [
                {"bin": 0, "count": 1, "confidence": 0, "accuracy": 0, "gap": 0},
                {"bin": 3, "count": 1, "confidence": 0.6, "accuracy": 1, "gap": 0.4},
                {"bin": 4, "count": 2, "confidence": 0.9, "accuracy": 0.5, "gap": 0.4},
            ],
        },
        "p50_ms": 20,
        "p95_ms": 40,
        "measured_predictions": 4,
        "source": "a test",
    }


def test_an_empty_recording_has_no_latency(card):
    found = card(recording(labels={}, records=[]))
    assert [found[key] for key in ("accuracy", "coverage", "p50_ms", "p95_ms")] == [0, 0, None, None]
    assert found["calibration"] == {"ece": 0, "bins": []}


def test_without_an_output_the_scorecard_is_printed(bench, card):
    assert json.loads(bench("scorecard", recording())[1]).keys() == card("in.json").keys()


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_the_split_form_gives_the_same_scorecard(card, suffix):
    labels = [{"id": id, "expected": 7 if text == "7" else text} for id, text in LABELS.items()]
    for name, rows in (("p", RECORDS), ("l", labels)):
        table = [";".join(rows[0]), *(";".join(map(str, row.values())) for row in rows)]
        Path(f"{name}.{suffix}").write_text("\r\n".join(table if suffix == "csv" else map(json.dumps, rows)))
    found = card(
        "--predictions", f"./p.{suffix}", "--labels", f"l.{suffix}", "--manifest", save("m.json", MANIFEST)
    )
    assert found == card(recording(source=f"./p.{suffix}"))


def test_predictions_from_a_spreadsheet_with_decimal_commas(card):
    Path("p.csv").write_text("ID;Answer;Confidence;Latency (ms)\np2;tea;0,875;1200,5\n")
    Path("l.csv").write_text("id;expected\np2;tea\n")
    found = card("--predictions", "p.csv", "--labels", "l.csv", "--manifest", save("m.json", MANIFEST))
    assert (found["calibration"]["ece"], found["p50_ms"]) == (0.125, 1200.5)


def test_a_miss_that_looks_right_is_explained(bench):
    _, output = bench("scorecard", *with_record(answer="Cafe\u0301 au lait"), "--output", "card.json")
    assert "0/5 correct" in output and "(Unicode NFC or NFD): p1" in output


def test_a_baseline_gives_deltas(card):
    found = card(recording(), "--baseline", recording("old.json", records=RECORDS[1:2]))["comparison"]
    assert found == {"accuracy_delta": 0.4, "coverage_delta": 0.6, "ece_delta": -0.5, "p95_delta_ms": 30}
    assert (
        card("in.json", "--baseline", recording("old.json", records=[]))["comparison"]["p95_delta_ms"] is None
    )


def test_a_failed_gate_still_writes_the_outputs(card):
    hostile = recording(source="<script>alert(1)</script>")
    assert card(hostile, "--min-accuracy", "0.41", "--html", "card.html", status=1)["accuracy"] == 0.4
    page = Path("card.html").read_text()
    assert "sorter" in page and "<script>alert" not in page
    card(hostile, "--min-accuracy", "0.4", status=0)


def test_an_audit_is_recorded_by_its_hash(card):
    found = card(recording(), "--dataset-audit", receipt())
    assert found["dataset_audit_sha256"] == hashlib.sha256(Path("audit.json").read_bytes()).hexdigest()


def with_record(**changes):
    return [recording(records=[RECORDS[0] | changes, RECORDS[1]])]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: with_record(confidence=1.2), "in.json, record 1: confidence"),
        (lambda: with_record(confidence=True), "must be a number"),
        (lambda: with_record(confidence=None), "record 1: confidence"),
        (lambda: with_record(latency_ms=-1), "record 1: latency_ms"),
        (lambda: with_record(latency_ms=float("inf")), "record 1: latency_ms"),
        (lambda: with_record(latency_ms=10**400), "record 1: latency_ms"),
        (lambda: with_record(latency_ms="1,200"), "could mark thousands or decimals"),
        (lambda: with_record(id="p2"), "record 2: duplicate id 'p2', first used at record 1"),
        (lambda: with_record(id="p9"), "have no label: 'p9'"),
        (lambda: [recording(manifest=MANIFEST | {"hardware": " "})], "manifest.hardware: is empty"),
        (
            lambda: [recording(manifest=MANIFEST | {"x": json.loads("[" * 400 + "]" * 400)})],
            "nested too deeply",
        ),
        (
            lambda: [recording(), "--baseline", recording("b.json", labels=LABELS | {"p2": "Tea"})],
            "other labels",
        ),
        (lambda: [recording(), "--baseline", save("b.json", {"calibration": {}})], "is a scorecard, not a"),
        (lambda: [recording(), "--dataset-audit", receipt(usable=False)], "not usable"),
        (lambda: [recording(), "--dataset-audit", receipt(usable=1)], "audit.json: usable"),
        (lambda: [recording(), "--dataset-audit", receipt(schema_version=2)], "audit.json: schema_version"),
        (lambda: [recording(), "--dataset-audit", receipt([*LABELS, "p6"])], "differ in: 'p6'"),
        (lambda: [recording(), "--dataset-audit", receipt(list(LABELS)[1:])], "differ in: 'p1'"),
        (lambda: [recording(), "--min-accuracy", "80"], "80 is not a number from 0 to 1"),
        (lambda: [recording(), "--labels", "in.json"], "give either a recording, or all of"),
        (lambda: [recording(), "--html", "./in.json"], "is also an input"),
        (lambda: [recording(), "--html", "card.json"], "is also another output"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(bench, arguments, message):
    status, output = bench("scorecard", *arguments(), "--output", "card.json")
    assert status == 4 and message in output
    assert not Path("card.json").exists()


def test_a_point_before_three_digits_is_ambiguous_beside_decimal_commas(bench):
    Path("p.csv").write_text("id;answer;confidence;latency_ms\np2;tea;0,5;1.350\n")
    Path("l.csv").write_text("id;expected\np2;tea\n")
    status, output = bench(
        "scorecard", "--predictions=p.csv", "--labels=l.csv", "--manifest", save("m.json", MANIFEST)
    )
    assert status == 4 and "p.csv, id 'p2'" in output and "1.350 could mark thousands or decimals" in output


def test_a_recording_imports_as_a_run_in_which_a_missing_prediction_is_an_error(bench):
    status, output = bench("import-recording", recording(), "--label=a", "--output=a")
    assert status == 11 and "5 of 5 cases, 2/4 passed, 1 in error" in output
    lane = json.loads(Path("a/summary.json").read_text())["arms"][0]["lanes"]["recording"]
    assert lane["calibration"]["ece"] == pytest.approx(0.3)
