import json

import jsonschema
import pytest

from pytest_shiftedx.records.protocol import load_protocol
from pytest_shiftedx.records.workload import shipped_folder
from tests.support.quiz import http_error, pupil, quiz
from tests.support.schemas import FOLDER, schemas


def check(value, name):
    jsonschema.validate(value, json.loads((FOLDER / f"{name}.schema.json").read_text()))


def test_the_schemas_are_in_step_with_the_models():
    stored = {path.name: json.loads(path.read_text()) for path in FOLDER.iterdir()}
    assert stored == schemas(), "run `make generated`"


@pytest.mark.parametrize("path", sorted(shipped_folder("configs").iterdir()), ids=lambda path: path.stem)
def test_a_shipped_config_meets_its_schema(path):
    config = json.loads(path.read_text())
    assert config["name"] == path.stem
    check(config, "workload" if "lanes" in config else "variants" if "variants" in config else "protocol")


@pytest.mark.parametrize(
    "amendment",
    [
        {"rules": {"confounded": {"in_force": False}}},
        {"rules": {"missing-field": {"way_out": "Ask Ann."}}},
        {"task_pins": {"tau2-airline": {"task_ids": [0, "1"]}}},
    ],
)
def test_an_amendment_that_the_loader_takes_meets_the_schema(tmp_path, amendment):
    (tmp_path / "mine.json").write_text(json.dumps(amendment))
    load_protocol(tmp_path / "mine.json")
    check(amendment, "protocol")
    with pytest.raises(jsonschema.ValidationError):
        check({"rules": {"confounded": {"inforce": False}}}, "protocol")


def test_a_runs_files_meet_their_schemas(serve, run):
    run(serve(pupil()), lanes=quiz(3), output="before")
    finished = run(
        serve(pupil(wrong={1}, q2=http_error())),
        "--shiftedx-baseline=before",
        "--shiftedx-gate=significant",
        lanes=quiz(3),
    )
    check(finished.manifest, "manifest")
    check(finished.summary, "summary")
    for row in finished.rows:
        check(row, "row")
    with pytest.raises(jsonschema.ValidationError):
        check(row | {"outcome": "fine"}, "row")
