"""Parses the command line and hands over to one command's module."""

import argparse
import atexit
import gc
import io
import os
import re
import sys
import textwrap
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from pytest_shiftedx import __version__
from pytest_shiftedx.errors import EndpointError, ExitStatus, InputError
from pytest_shiftedx.importers import IMPORTERS
from pytest_shiftedx.text import printable, printable_lines

# Each module has configure(parser) and run(args) -> exit status. Its docstring is the command's help.
GROUPS = {
    "start here": {
        "compare": ("compare", "say which deployment to ship"),
        "explain": ("explain", "find the smallest request that a candidate gets wrong"),
        "capture": ("capture", "record an application's traffic, to decide on"),
        "doctor": ("doctor", "check what a server really does, before a long run"),
        "show": ("show", "print one case's request, reply and grade"),
        "summarize": ("summarize", "score runs, and compare them with a baseline"),
    },
    "run one workload": {
        "run-quant-gate": ("runners", "run the quick gate over all five lanes"),
        "run-context": ("runners", "run the context lane"),
        "run-suite": ("runners", "run one lane"),
        "plan-context": ("plan_context", "show a workload's context cases, without a server"),
        "probe-boundary": ("probe_boundary", "check that input past the context window is refused"),
    },
    "work with stored results": {
        "regrade": ("regrade", "grade a run's stored replies again, without the model"),
        "summarize-agentic": ("summarize_agentic", "summarise repeated agentic trials by family"),
        **{f"import-{name}": ("import_results", summary) for name, (_, summary) in IMPORTERS.items()},
        "record": ("record", "ask your own cases and write a portable recording"),
        "scorecard": ("scorecard", "score a recording"),
    },
    "publish": {
        "pack": ("pack", "write a baseline's answers into one file, for others to compare with"),
        "render-model-card": ("model_card", "write a run's scores into a model card"),
        "export-public-results": ("export_public", "write a ledger and manifest that are safe to publish"),
        "validate-release": ("validate_release", "find secrets and local paths in a folder"),
        "make-holdout": ("make_holdout", "derive a workload with secret seeds"),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(ExitStatus.USAGE, f"{self.prog}: error: {printable(message)}\nSee '{self.prog} --help'.\n")


class Paragraphs(argparse.HelpFormatter):
    """Wraps each paragraph and list item of a description by itself."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        def wrap(part: str) -> str:
            hanging = "  " if part.startswith("- ") else ""
            return textwrap.fill(
                " ".join(part.split()), width, subsequent_indent=hanging, break_on_hyphens=False
            )

        return "\n\n".join("\n".join(map(wrap, re.split(r"\n(?=- )", each))) for each in text.split("\n\n"))


def _overview() -> str:
    lines = [
        "Is this deployment as good as the one you trust, and how much faster is it?",
        "",
        "  shiftedx-bench compare OWNER/REPO --fit 16GB",
        "  shiftedx-bench compare model-BF16.gguf model-Q*.gguf",
    ]
    for title, group in GROUPS.items():
        lines += ["", f"{title}:", *(f"  {name:<23}{summary}" for name, (_, summary) in group.items())]
    return "\n".join(lines)


def build_parser(arguments: Sequence[str]) -> Parser:
    parser = Parser(
        prog="shiftedx-bench",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        description=_overview(),
        epilog="Exit status: 0 good, 1 a case or gate failed, 4 bad usage or input,\n"
        "10 protocol violation, 11 incomplete.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(
        dest="command", metavar="COMMAND", required=True, help="one of the above; each has its own --help"
    )
    for name, (module_name, _) in COMMANDS.items():
        command = commands.add_parser(name, allow_abbrev=False, formatter_class=Paragraphs)
        if name in arguments[:1]:
            module = import_module(f"pytest_shiftedx.cli.{module_name}")
            command.description = module.__doc__
            command.set_defaults(command=name, run=module.run)
            module.configure(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit the locale
    # Most objects live to the end, so garbage collections would go through them in vain.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    args = build_parser(arguments).parse_args(arguments)
    args.arguments = list(arguments)
    try:
        status = int(args.run(args))
        sys.stdout.flush()
        return status
    except (InputError, EndpointError) as error:
        print(f"shiftedx-bench {args.command}: error: {printable_lines(str(error))}", file=sys.stderr)
        return error.exit_status if isinstance(error, InputError) else ExitStatus.INCOMPLETE
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.INTERRUPTED
