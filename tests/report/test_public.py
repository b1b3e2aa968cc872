"""Plants a marker in every field that the records have, so that one added later is covered too."""

import json
import string
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AwareDatetime, BaseModel

from pytest_shiftedx.publish.public import values
from pytest_shiftedx.publish.public.export import PRIVATE_TELEMETRY, public_run
from pytest_shiftedx.records.agentic import AgenticMetadata
from pytest_shiftedx.records.manifest import Limits, Manifest
from pytest_shiftedx.records.protocol import Protocol
from pytest_shiftedx.records.row import Row, Telemetry
from pytest_shiftedx.records.runs import Run
from tests.support.records import START, make_run

# Names that their author chose. They are published, unless they are paths or sentences.
NAMES = {
    "Row": {"label", "variant", "lane", "case_id", "family", "violation"},
    "Manifest": {"label"},
    "PlannedCase": {"lane", "case_id", "family"},
    "Variant": {"name"},
    "VariantSet": {"parent"},
    "TaskPin": {"task_ids"},
}


def planted(kind, text, name):
    """Return a value of this type with `text` in every string, or `name` where a name must be."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        is_name = "^[A-Za-z0-9]" in repr(parts[1:])
        return planted(parts[0], "plain" if is_name else text, name)
    if origin in (Union, UnionType):
        return planted(next(part for part in parts if part is not NoneType), text, name)
    if origin is Literal:
        return parts[0]
    if origin is list:
        return [planted(parts[0], text, name)]
    if origin is dict:
        keys = get_args(parts[0]) if get_origin(parts[0]) is Literal else [planted(parts[0], text, name)]
        return {key: planted(parts[1], text, name) for key in keys}
    if kind is Any:
        return {text: [text]}
    if kind in (datetime, AwareDatetime):
        return START
    if issubclass(kind, BaseModel):
        return {
            key: planted(
                Annotated[field.annotation, None, *field.metadata],
                name if key in NAMES.get(kind.__name__, ()) else text,
                name,
            )
            for key, field in kind.model_fields.items()
        }
    return {str: text, int: 1, float: 0.01, bool: True}[kind]


def run_with(text, name):
    protocol = planted(Protocol, text, name)
    protocol["comparisons"] = {"factors": {"plain": [f"request.{text}", f"settings.{text}", "declared.host"]}}
    manifest = planted(Manifest, text, name) | {"protocol": Protocol(**protocol).model_dump(mode="json")}
    manifest["request"] |= dict.fromkeys(values.REQUEST_FIELDS, text)
    manifest["workload"]["lanes"]["plain"] |= dict.fromkeys(["seed", "count", "user_llm"], text)
    manifest["versions"]["pytest-shiftedx"] = text
    row = planted(Row, text, name)
    row["metadata"] |= dict.fromkeys(["tokens", "position", "needs_call"], text)
    agentic = row | {"lane": "agentic", "metadata": row["metadata"] | planted(AgenticMetadata, text, name)}
    return Run([Row(**row), Row(**agentic)], Manifest(**manifest))


def written(run):
    return "".join(record.model_dump_json() for record in (run.manifest, *run.rows))


MARKERS = st.text(string.ascii_letters + string.digits, min_size=4, max_size=12).map("zq{}".format)
PLACES = ["/Users/{}/model", "C:\\Users\\{}", "http://{}:8080/v1", "the {} said", "~/{}.gguf", "ann@{}"]


@settings(max_examples=40)
@given(
    MARKERS, st.sampled_from(["{}", "{}.local", "Q4_K_M {}", *PLACES]), st.sampled_from(["plain", *PLACES])
)
def test_a_marker_in_every_private_field_is_in_no_public_file(marker, text, name):
    private = run_with(text.format(marker), name.format(marker))
    assert written(private).count(marker) > 100
    assert marker.lower() not in written(public_run(private)).lower()


def test_an_export_of_an_export_is_the_same():
    public = public_run(make_run(quality="PW", declared={"model": "tiny", "runtime": "mine"}))
    assert written(public_run(public)) == written(public)


@pytest.mark.parametrize(
    ("key", "value", "is_public"),
    [
        ("quant", "UD-Q4_K_XL", True),
        ("quant", "4-bit DWQ", True),
        ("kv_cache", "q8_0", True),
        ("runtime", "llama.cpp b7412", True),
        ("runtime", "MTPLX 2.9.0", True),
        ("runtime_commit", "3653e6d", True),
        ("hf_repo", "owner/model", True),
        ("hf_revision", "a" * 40, True),
        ("runtime", "ollama on 192.168.1.20", False),
        ("runtime", "vllm on annbox", False),
        ("hf_repo", "/models/mine", False),
        ("hf_repo", "../mine", False),
        ("model", "mine", False),
    ],
)
def test_a_declaration_is_published_only_if_it_is_of_a_known_form(key, value, is_public):
    assert (values.declaration(key, value) == value) == is_public


@pytest.mark.parametrize(
    ("model", "label", "declared", "is_public"),
    [
        ("/models/secret.gguf", "secret", {}, False),
        ("C:\\models\\secret", "secret", {}, False),
        ("secret.gguf", "secret", {}, False),
        ("/models/secret-q4.gguf", "q4", {}, True),
        ("alias", "alias", {}, True),
        ("/models/tiny", "tiny", {"hf_repo": "owner/tiny"}, True),
        ("alias", "10.0.0.7", {}, False),
    ],
)
def test_a_label_that_is_the_end_of_a_path_is_withheld(model, label, declared, is_public):
    run = make_run(label, quality="P", model=model, declared=declared)
    assert (label in written(public_run(run))) == is_public


def test_no_seed_is_published():
    workload = {
        "name": "demo-v1-holdout-2026",
        "sha256": "c" * 64,
        "lanes": {"quality": {"count": 1, "seed": 987654}},
    }
    public = public_run(make_run(quality="P", workload=workload, row={"metadata": {"seed": 987654}}))
    assert "987654" not in written(public)
    assert json.loads(written(Run([], public.manifest)))["workload"]["name"] == "demo-v1-holdout-2026"


@pytest.mark.parametrize(("record", "private"), [(Telemetry, PRIVATE_TELEMETRY), (Limits, set())])
def test_a_record_that_is_published_whole_holds_no_free_text(record, private):
    fields = record.model_json_schema()["properties"]
    with_text = {
        name for name, each in fields.items() if '"string"' in json.dumps(each) and "enum" not in each
    }
    assert with_text == private
