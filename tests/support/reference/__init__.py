"""Renders the manual's reference pages from the code and the shipped configs."""

import ast
import inspect
import json
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

import pytest_shiftedx
from pytest_shiftedx import hookspecs
from pytest_shiftedx.cli.main import GROUPS, build_parser
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.registry import plan_lane
from pytest_shiftedx.options import OPTIONS
from pytest_shiftedx.records.protocol import load_protocol
from pytest_shiftedx.records.workload import Workload

ROOT = Path(__file__).parents[3]
RUN_OPTIONS = [option for option in OPTIONS if not option.internal]
# The classes that users build or subclass. The fixtures' members are listed with the fixtures.
DETAILED = ("Prompt", "Reply", "Case", "Grade", "Lane", "Dialect", "Run", "Breach")


def command_parser(name):
    [commands] = build_parser([name])._subparsers._group_actions
    return commands.choices[name]


def first_paragraph(text):
    return " ".join((text or "").partition("\n\n")[0].split())


def definition(thing):
    return ast.parse(inspect.getsource(thing)).body[0]


def describe(thing):
    """Return its docstring as written, and not one that it inherits or a dataclass makes up."""
    if thing is pytest_shiftedx.hookimpl:
        return "Marks a function as the implementation of a hook."
    text = ast.get_docstring(definition(thing))
    assert text, f"{thing.__name__} is public, and needs a docstring"
    return first_paragraph(text)


def signature(function):
    names = [each.arg for each in function.args.args + function.args.kwonlyargs]
    is_property = any("property" in ast.unparse(each) for each in function.decorator_list)
    return function.name + f"({', '.join(n for n in names if n not in ('self', 'cls'))})" * (not is_property)


def members(cls):
    """Return each public field and method."""
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("pytest_shiftedx"):
            for node in definition(base).body:
                if isinstance(node, ast.FunctionDef):
                    found[node.name] = signature(node)
                elif isinstance(node, ast.AnnAssign):
                    found[node.target.id] = node.target.id
    return [member for member in found.values() if not member.startswith("_")]


def workloads():
    hooks = standalone_hooks()
    for path in sorted((ROOT / "configs").glob("*.json")):
        if "lanes" in (config := json.loads(path.read_text())):
            workload = Workload(**config)
            counts = (
                f"{len(plan_lane(workload, lane, path, hooks).cases):,} {lane}" for lane in workload.lanes
            )
            yield path.stem, ", ".join(counts), workload.description


def api():
    public = {name: getattr(pytest_shiftedx, name) for name in pytest_shiftedx.__all__}
    hooks = [hook for name, hook in vars(hookspecs).items() if name.startswith("pytest_shiftedx_")]
    return {
        "names": [(name, describe(thing)) for name, thing in public.items()],
        "hooks": [(signature(definition(hook)), describe(hook)) for hook in hooks],
        "classes": {name: members(public[name]) for name in DETAILED},
    }


# For each page, what makes the values of its template.
PAGES = {
    "options.md": lambda: {"options": RUN_OPTIONS, "groups": GROUPS},
    "formats.md": lambda: {"workloads": workloads()},
    "protocol.md": lambda: {"protocol": load_protocol()},
    "api.md": api,
}


def render(page):
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["cell"] = lambda text: text.replace("|", r"\|")
    text = environment.get_template(f"{page}.jinja").render(PAGES[page]())
    return (
        f"<!-- Written by `make generated`, from tests/support/reference/{page}.jinja -->\n{text.strip()}\n"
    )
