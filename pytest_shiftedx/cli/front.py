"""Lets a command take the plugin's options, without their prefix, and start the plugin with them."""

import argparse
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from pluggy import HookRelay

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.options import OPTIONS
from pytest_shiftedx.records.workload import Workload

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
OTHER_SPELLINGS = {
    "endpoint": ["--base-url"],
    "output": ["--output-dir"],
    "agentic-profile": ["--agentic-control-profile"],
}


def add_run_options(
    parser: argparse.ArgumentParser, only: Collection[str] | None = None, group: Any = None
) -> None:
    options = [option for option in OPTIONS if only is None or option.name in only]
    parser.set_defaults(run_options=options)
    parser = group or parser
    for option in options:
        flags = [*OTHER_SPELLINGS.get(option.name, []), f"--{option.name}"]
        if option.kind == "flag":
            parser.add_argument(*flags, dest=option.key, action="store_true", help=option.help)
        elif option.name == "stream":
            parser.add_argument(*flags, nargs="?", const="on", metavar=option.metavar, help=option.help)
        else:
            action = "append" if option.kind == "list" else "store"
            parser.add_argument(
                *flags, dest=option.key, action=action, metavar=option.metavar, help=option.help
            )


def number(kind: type[int | float], least: float, most: float = 1e18) -> Callable[[str], float]:
    """Return an argument's type that takes only a number in this range."""

    def read(text: str) -> float:
        with suppress(ValueError):
            if least <= kind(text) <= most:
                return kind(text)
        wanted = f"from {least:g} to {most:g}" if most < 1e18 else f"of {least:g} or more"
        raise argparse.ArgumentTypeError(f"{text} is not a {'whole ' if kind is int else ''}number {wanted}")

    return read


def seconds(text: str) -> float:
    part = r"(\d+(?:\.\d+)?)\s*(d|days?|h|hours?|hrs?|m|mins?|minutes?|s|secs?|seconds?)\s*"
    if re.fullmatch(f"(?:{part})+", text.strip().lower()):
        total = sum(float(count) * _UNITS[unit[0]] for count, unit in re.findall(part, text.lower()))
        if 0 < total < 1e8:
            return float(total)
    raise argparse.ArgumentTypeError("must be a time with its unit, such as 90s, 30m or 1h30m")


def known_workloads(args: argparse.Namespace, hooks: HookRelay) -> list[Workload]:
    """Return the workload that --config and --cases name, for a run that did not store its own."""
    from pytest_shiftedx.run.plan import read_spec
    from pytest_shiftedx.run.settings import make_settings

    keys = ("config", "cases", "match", "column")
    given = {key: value for key in keys if (value := getattr(args, key, None))}
    return [read_spec(make_settings(given), with_lanes=True, hooks=hooks).workload] if given else []


def require_server(args: argparse.Namespace) -> None:
    if not (args.endpoint or args.serve or args.local):
        raise InputError("say which server to ask, with --base-url, --serve or --local")


def run_pytest(args: argparse.Namespace, arguments: list[str]) -> int:
    """Run the plugin with the command's options."""
    import pytest

    from pytest_shiftedx.plugin.jobs import isolated_arguments

    words = isolated_arguments()
    for option in args.run_options:
        if (value := getattr(args, option.key)) is not None:
            words += option.arguments(value)
    return int(pytest.main([*words, *arguments]))
