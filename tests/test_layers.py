"""Imports point down the list of layers, form no circle, and reach pytest only where they must."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import pytest_shiftedx
from pytest_shiftedx.lanes.registry import LANES

PACKAGE = Path(pytest_shiftedx.__file__).parent
LAYERS = [
    *(
        "cli",
        "capture",
        "plugin",
        "study",
        "run",
        "hooks",
        "publish",
        "report",
        "analysis",
        "importers",
        "lanes",
        "grading",
    ),
    *("endpoint", "sandbox", "records", "hookspecs", "options", "errors", "text", ""),
]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix("__init__").rstrip("."): path
    for path in PACKAGE.rglob("*.py")
    if "cases" not in path.relative_to(PACKAGE).parts[:1]
}


def statements(node):
    """Yield the imports that can run, late ones included. Those for the type checker cannot."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from statements(child)


def imports(path):
    for node in statements(ast.parse(path.read_text())):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from (prefix + alias.name for alias in node.names)


def own_imports(module):
    names = (name for name in imports(MODULES[module]) if name.partition(".")[0] == "pytest_shiftedx")
    inner = (name.partition(".")[2] for name in names)
    return {name if name in MODULES else name.rpartition(".")[0] for name in inner}


def layer(module):
    return LAYERS.index(module.partition(".")[0])


def test_no_module_imports_from_a_layer_above_its_own():
    upward = [
        (module, each) for module in MODULES for each in own_imports(module) if layer(each) < layer(module)
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    order = TopologicalSorter({module: own_imports(module) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)


def test_outside_the_plugin_only_the_front_imports_pytest():
    users = {
        module
        for module, path in MODULES.items()
        if any(name.partition(".")[0] in ("pytest", "_pytest", "xdist", "tests") for name in imports(path))
    }
    assert {module for module in users if not module.startswith("plugin")} == {"cli.front"}
    assert not any(name.startswith("_pytest") for path in MODULES.values() for name in imports(path))


@pytest.mark.parametrize("part", ["plugin", "study", "run", "publish", "report", "analysis"])
def test_no_lane_is_known_by_name(part):
    named = re.compile(
        rf"""(?:lanes?|name)\b[\w.]*(?: [!=]= |\[|\.get\(|\.pop\()["'](?:{"|".join(LANES)})["']"""
    )
    assert [path.name for path in (PACKAGE / part).rglob("*.py") if named.search(path.read_text())] == []


def test_the_files_in_cases_import_only_public_names():
    used = {name for path in (PACKAGE.parent / "cases").glob("test_*.py") for name in imports(path)}
    public = {f"pytest_shiftedx.{name}" for name in pytest_shiftedx.__all__}
    assert {name for name in used if name.startswith("pytest_shiftedx")} <= public
