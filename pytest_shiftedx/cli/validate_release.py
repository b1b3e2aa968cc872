"""Find access tokens, private keys, user-specific paths and loopback URLs in a folder to be published.

Prints each file and line, never the secret. Exits 1 on any finding, and on any file that it could not read.

It reads every file and name, with escapes undone, and skips .git. It unpacks zip, tar, gzip, bzip2 and xz,
up to five deep and to 256 MiB plus 50 times their size. A link out of the tree is a finding, and so is a
format that it cannot read, such as Parquet or PDF.

A pass is not proof. It misses a secret of no known shape, Base64, text in a picture, data compressed within
other files, and holdout seeds.
"""

import argparse
from pathlib import Path

from pytest_shiftedx.errors import ExitStatus
from pytest_shiftedx.publish.release_scan import scan_release
from pytest_shiftedx.report.numbers import counted
from pytest_shiftedx.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", required=True, type=Path, metavar="DIR", help="the clean public tree")


def run(args: argparse.Namespace) -> int:
    scan = scan_release(args.root)
    for problem in scan.problems:
        place = problem.file if problem.line is None else f"{problem.file}:{problem.line}"
        print(printable(f"{place}: {problem.what}"))
    for history in scan.histories:
        print(printable(f"note: the Git history in {history} was not scanned"))
    verdict = f"{len(scan.problems)} to mend before you publish" if scan.problems else "nothing found"
    print(f"{counted(scan.files, 'file')} scanned: {verdict}")
    return ExitStatus.FAILED if scan.problems else ExitStatus.OK
