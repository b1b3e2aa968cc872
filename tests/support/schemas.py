"""Generates schemas/ from the models. `make generated` runs this."""

import ast
import inspect
import json
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from pydantic import ConfigDict, RootModel, create_model
from pydantic.json_schema import GenerateJsonSchema

from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.registry import LANES
from pytest_shiftedx.records.command_results import AgenticTrials, BoundaryResult, ContextPlan, DoctorReport
from pytest_shiftedx.records.custom_cases import CustomCase
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.pack import Pack
from pytest_shiftedx.records.protocol import Protocol
from pytest_shiftedx.records.recording import Label, Prediction, Recording, Scorecard
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.setup import Setup
from pytest_shiftedx.records.study import Study
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.records.variants import VariantSet
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.study.deployments import DeploymentEntry

FOLDER = Path(__file__).parents[2] / "schemas"


class WithFieldDocstrings(GenerateJsonSchema):
    """Describes each field by its docstring. pydantic's own setting would read the source at every start."""

    def model_schema(self, schema):
        made = super().model_schema(schema)
        for cls in schema["cls"].__mro__:
            for name, text in field_docstrings(cls):
                made.get("properties", {}).get(name, {}).setdefault("description", text)
        return made


def field_docstrings(cls):
    with suppress(OSError, TypeError):  # a class that was made at run time, or is built in
        for field, after in pairwise(ast.parse(inspect.getsource(cls)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                yield field.target.id, " ".join(after.value.value.split())


def workload_with_lanes():
    """Spell out the built-in lanes' settings, which the workload's own model leaves to each lane."""
    hooks = standalone_hooks()
    settings = {name: (hooks.pytest_shiftedx_lane(name=name).settings | None, None) for name in LANES}
    lanes = create_model("Lanes", __config__=ConfigDict(extra="allow"), **settings)
    return create_model("Workload", __base__=Workload, lanes=(lanes, ...))


def allow_amendments(parts):
    """The model is the merged protocol. A file gives only what it changes, and may number its tasks."""
    del parts["RuleEntry"]["required"]
    parts["TaskPin"]["properties"]["task_ids"]["anyOf"][0]["items"]["type"] = ["string", "integer"]


def schemas():
    models = {
        "row": Row,
        "manifest": Manifest,
        "summary": Summary,
        "workload": workload_with_lanes(),
        "variants": VariantSet,
        "protocol": Protocol,
        "cases": create_model("Cases", __base__=RootModel[list[CustomCase]]),
        "recording": Recording,
        "prediction": Prediction,
        "label": Label,
        "scorecard": Scorecard,
        "context-plan": ContextPlan,
        "boundary": BoundaryResult,
        "agentic-trials": AgenticTrials,
        "doctor": DoctorReport,
        "compare": Study,
        "setup": Setup,
        "pack": Pack,
        "deployments": create_model("Deployments", __base__=RootModel[list[DeploymentEntry]]),
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    made = {
        name: model.model_json_schema(schema_generator=WithFieldDocstrings) for name, model in models.items()
    }
    allow_amendments(made["protocol"]["$defs"])
    return {f"{name}.schema.json": dialect | schema for name, schema in made.items()}


if __name__ == "__main__":
    for name, schema in schemas().items():
        (FOLDER / name).write_text(json.dumps(schema, indent=2) + "\n")
