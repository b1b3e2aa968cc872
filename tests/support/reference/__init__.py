"""Renders the manual's reference pages from the code and the shipped configs."""

import argparse
import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

import pytest_shiftedx
from pytest_shiftedx import hookspecs
from pytest_shiftedx.cli.main import COMMANDS, build_parser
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


def describe_command(name):
    parser, shared, arguments = command_parser(name), [], []
    run_options = {(option.key, option.help) for option in parser.get_default("run_options") or []}
    for action in parser._actions:
        flags = action.option_strings
        if (action.dest, action.help) in run_options:
            shared.append(" or ".join(f"`{flag}`" for flag in reversed(flags)))
        elif action.dest != "help" and action.help != argparse.SUPPRESS:
            value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
            words = f"{', '.join(flags)} {value * (action.nargs != 0)}".strip()
            arguments.append(
                (words, f"{action.help % vars(action)}{' (required)' * bool(flags and action.required)}")
            )
    return {"description": inspect.cleandoc(parser.description), "arguments": arguments, "shared": shared}


def commands():
    """Commands that take the same arguments share an entry."""
    entries = {}
    for name in COMMANDS:
        entry = describe_command(name)
        entries.setdefault(repr(entry), entry | {"names": []})["names"].append(name)
    return list(entries.values())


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
    """Return each public field and method, with the docstring that follows or opens it."""
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("pytest_shiftedx"):
            for node, following in pairwise([*definition(base).body, None]):
                if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
                    found[node.name] = signature(node), first_paragraph(ast.get_docstring(node))
                elif isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
                    text = following.value.value if isinstance(following, ast.Expr) else ""
                    field = f"{node.target.id}: {ast.unparse(node.annotation)}"
                    found[node.target.id] = field, first_paragraph(text)
    return found.values()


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
    "options.md": lambda: {"options": RUN_OPTIONS, "commands": commands()},
    "formats.md": lambda: {"workloads": workloads()},
    "protocol.md": lambda: {"protocol": load_protocol(), "series": load_protocol("protocol-series-v1")},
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
