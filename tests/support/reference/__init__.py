"""Renders the manual's reference pages from the code and the shipped configs."""

import ast
import inspect
import json
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

import pytest_shiftedx
from pytest_shiftedx import hookspecs
from pytest_shiftedx.cli.main import build_parser
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.registry import plan_lane
from pytest_shiftedx.options import OPTIONS
from pytest_shiftedx.records.workload import Workload

ROOT = Path(__file__).parents[3]


def command_parser(name):
    [commands] = build_parser([name])._subparsers._group_actions
    return commands.choices[name]


def first_paragraph(text):
    return " ".join((text or "").partition("\n\n")[0].split())


def definition(thing):
    return ast.parse(inspect.getsource(thing)).body[0]


def describe(thing):
    """Return the first sentence of its own docstring, and not of one that a dataclass makes up."""
    if thing is pytest_shiftedx.hookimpl:
        return "Marks a function as the implementation of a hook."
    text = ast.get_docstring(definition(thing))
    assert text, f"{thing.__name__} is public, and needs a docstring"
    return first_paragraph(text).partition(". ")[0].removesuffix(".") + "."


def signature(function):
    return f"{function.name}({', '.join(each.arg for each in function.args.args)})"


def source_link(thing):
    source = hookspecs if thing is pytest_shiftedx.hookimpl else thing
    return f"../{Path(inspect.getsourcefile(source)).relative_to(ROOT)}"


def workloads():
    hooks = standalone_hooks()
    for path in sorted((ROOT / "configs").glob("*.json")):
        if "lanes" in (config := json.loads(path.read_text())):
            workload = Workload(**config)
            yield (
                path.stem,
                sum(len(plan_lane(workload, lane, path, hooks).cases) for lane in workload.lanes),
                workload.description,
            )


def api():
    public = {name: getattr(pytest_shiftedx, name) for name in pytest_shiftedx.__all__}
    hooks = [hook for name, hook in vars(hookspecs).items() if name.startswith("pytest_shiftedx_")]
    cases = [name for name in public if name.endswith("Case") and name != "Case"]
    return {
        "names": [
            (name, source_link(thing), describe(thing)) for name, thing in public.items() if name not in cases
        ],
        "cases": cases,
        "hooks": [(signature(definition(hook)), describe(hook)) for hook in hooks],
    }


# For each page, what makes the values of its template.
PAGES = {
    "options.md": lambda: {"options": OPTIONS},
    "formats.md": lambda: {"workloads": workloads()},
    "api.md": api,
}


def render(page):
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True)
    text = environment.get_template(f"{page}.jinja").render(PAGES[page]())
    return (
        f"<!-- Written by `make generated`, from tests/support/reference/{page}.jinja -->\n{text.strip()}\n"
    )
