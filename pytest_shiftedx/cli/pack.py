"""Write a baseline's answers into one small file, so that others can test their quants against it and never
run it: `shiftedx-bench compare FILE.shiftedx my-quant.gguf`.

DIR is the folder of a `compare`. Its baseline is first asked what later candidates are likely to need: 600
short cases, more of the families that it finds hard, its drift and 36 conversations. Those answers stay in
DIR, and the same command again goes on where it stopped.

A pack holds the generated cases' settings, the baseline's replies and the hashes of its weights. It holds no
case of your own, path, address, command or timing.
"""

import argparse
import os
from contextlib import closing

from pytest_shiftedx.cli.compare.progress import TerminalFront
from pytest_shiftedx.errors import EndpointError, ExitStatus, InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.files import from_home, load
from pytest_shiftedx.records.pack import PACK_SUFFIX, write_pack
from pytest_shiftedx.records.runs import FolderLock
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.study.conversations import conversations_of
from pytest_shiftedx.study.folder import StudyFolder
from pytest_shiftedx.study.packing import PackDriver
from pytest_shiftedx.study.packs import check_packable, pack_of
from pytest_shiftedx.study.request import reopen
from pytest_shiftedx.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=from_home, metavar="DIR", help="the folder of a `compare`")
    parser.add_argument(
        "--output", required=True, type=from_home, metavar=f"FILE{PACK_SUFFIX}", help="the pack"
    )


def run(args: argparse.Namespace) -> int:
    os.environ.pop("PYTEST_ADDOPTS", None)
    if args.output.suffix.lower() != PACK_SUFFIX:
        raise InputError(f"--output: a pack is known by its name, so {args.output} must end in {PACK_SUFFIX}")
    folder, hooks = StudyFolder(args.folder), standalone_hooks()
    study, workload, own = reopen(folder)
    check_packable(study, workload, folder.path)
    baseline, front = study.baseline, TerminalFront(study.workers)
    if not baseline.can_answer:
        raise InputError(
            f"{folder.path}: its baseline cannot be asked more, since its files are gone or have changed"
        )
    with closing(FolderLock(folder.path)), front.display:
        PackDriver(study, workload, own, folder, front, hooks).run()
        if baseline.fault:
            raise EndpointError(f"{baseline.label}: {baseline.fault}")
        workload = load(Workload, folder.workload_file)
        pack = pack_of(
            study, workload, folder.runs(study, hooks)[baseline.label], folder.setup(baseline.label), hooks
        )
    write_pack(args.output, pack)
    conversations = conversations_of(workload)
    held = (
        f"{n.counted(len(conversations), 'conversation')} of up to {study.context:,} tokens"
        if conversations
        else "no conversation"
    )
    size = n.size(args.output.stat().st_size)
    print(
        printable(
            f"Wrote {args.output}, of {size}: {len(pack.rows):,} answers of {baseline.label}, with {held}."
        )
    )
    return ExitStatus.OK
