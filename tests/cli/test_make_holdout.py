import json

import pytest

from pytest_shiftedx.records.workload import find_config

KEY = "correct horse battery staple"


@pytest.fixture
def make(bench, folder, monkeypatch):
    def make(
        key=KEY,
        release="r1",
        template="configs/demo-v1.json",
        output="private/h.json",
        variable="HOLDOUT_KEY",
    ):
        monkeypatch.setenv("HOLDOUT_KEY", key)
        flags = {"template": template, "release-id": release, "master-key-env": variable, "output": output}
        status, printed = bench("make-holdout", *(f"--{flag}={value}" for flag, value in flags.items()))
        return status, printed, status == 0 and json.loads((folder / output).read_text())

    return make


def test_a_holdout_is_the_template_with_a_secret_seed(make, folder):
    _, printed, holdout = make()
    template = json.loads(find_config("demo-v1").read_text())
    assert (holdout["lanes"], holdout["request"]) == (template["lanes"], template["request"])
    assert holdout["name"] == "demo-v1-holdout-r1"
    assert str(holdout["seed"]) not in printed
    assert KEY not in printed + json.dumps(holdout)
    assert (folder / "private/h.json").stat().st_mode & 0o077 == 0


def test_the_derivation_is_frozen(make, folder):
    (folder / "t.json").write_text('{"seed": 1, "lanes": {"quality": {"count": 3}}}')
    _, printed, holdout = make(template="t.json")
    assert holdout["seed"] == 0x2DAB3F0A9A03365DB6FFDF20B098F360
    assert "quality: 3 of 3 cases are new" in printed


def test_the_seed_depends_on_key_release_and_template_alone(make):
    first = make()[2]["seed"]
    assert make(key=f"{KEY}\n")[2]["seed"] == first
    others = [make(key=f"{KEY}!"), make(release="r2"), make(template="suites-smoke-v1")]
    assert len({first, *(holdout["seed"] for _, _, holdout in others)}) == 4


def test_a_short_key_gets_a_warning(make):
    assert "can be guessed" in make(key="hunter2")[1]
    assert "can be guessed" not in make()[1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"key": " "}, "HOLDOUT_KEY is not set"),
        ({"variable": KEY}, "of that name is not set"),
        ({"release": ""}, "--release-id"),
        ({"release": KEY}, "a release id is public"),
        ({"template": "mtplx-parity-v1"}, "lanes: Field required"),
        ({"template": "t.json", "output": "t.json"}, "would be overwritten"),
    ],
)
def test_bad_usage_is_explained_without_the_key(make, folder, given, message):
    (folder / "t.json").write_text('{"lanes": {}}')
    status, printed, _ = make(**given)
    assert status == 4
    assert message in printed
    assert KEY not in printed
    assert not (folder / "private").exists()
