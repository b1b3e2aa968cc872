"""Find the smallest request that the baseline gets right and a candidate gets wrong, and write a bug report.

It asks a lost case again: alone, then on a warm cache, then under load, until it goes wrong twice. It cuts
messages, tools, sentences and words while the candidate stays wrong and the baseline right. It then tries one
change at a time, and says which cures it. One model is loaded at a time, and about 140 requests are sent at
most. An agent's task or an exact-length case cannot be shrunk.

DIR/LABEL/explanation/ gets request.json, any other request that the fault needs, and issue.md.

Exit status: 0 if it found a request, and 1 if no lost case went wrong again in time.
"""

import argparse
import json
from contextlib import closing
from pathlib import Path

from pytest_shiftedx.cli.compare.progress import TerminalFront, within
from pytest_shiftedx.cli.front import seconds
from pytest_shiftedx.endpoint.http.client import CHAT, Key, locate_api
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.registry import OWN_LANE
from pytest_shiftedx.records.files import explained, from_home, write_text
from pytest_shiftedx.records.runs import FolderLock
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.bug_report import PRIVATE, Party, cure_lines, render_bug_report
from pytest_shiftedx.run.manifest import short_name
from pytest_shiftedx.study.causes import cause_of, without_paths
from pytest_shiftedx.study.explaining import Arm, Budget, Explainer
from pytest_shiftedx.study.folder import StudyFolder
from pytest_shiftedx.study.loading import Loader
from pytest_shiftedx.study.lost_cases import lost_cases
from pytest_shiftedx.study.stored_baseline import as_served_now
from pytest_shiftedx.text import excerpt, listed, printable

# Where the report has its reader start a server.
PORT = "8080"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=from_home, metavar="DIR", help="the folder of a `compare`")
    add("label", metavar="LABEL", help="the candidate")
    add("--case", metavar="ID", help="the lost case (default: the most telling that goes wrong again)")
    add("--budget", type=seconds, default="5m", metavar="5m", help="end within this time (default: 5m)")


def run(args: argparse.Namespace) -> int:
    budget, folder, hooks = Budget(args.budget), StudyFolder(args.folder), standalone_hooks()
    if not (study := folder.study()):
        raise InputError(f"{folder.path}: is no folder of a `compare`")
    with closing(FolderLock(folder.path)):
        runs = folder.runs(study, hooks)
        tests = {
            each.deployment.label.casefold(): each for each in folder.tests(study, runs, hooks) if each.run
        }
        if not (test := tests.get(args.label.casefold())):
            known = listed(each.deployment.label for each in tests.values()) or "none"
            raise InputError(f"{folder.path}: has no tested candidate {excerpt(args.label)}; it has {known}")
        label, key = test.deployment.label, Key(str(study.options.get("api_key_env", "")) or None)
        if not (cases := lost_cases(test, args.case, hooks)):
            print(f"{label} lost no case that can be asked by itself.")
            return ExitStatus.FAILED
        front = TerminalFront(study.workers)
        loader = Loader(folder, key, front.say)
        baseline, candidate = (
            Arm(as_served_now(each), manifest, study, loader, budget, hooks)
            for each in (study.baseline, test.deployment)
            if (manifest := runs[each.label].manifest)
        )
        if not candidate.deployment.can_answer:
            raise InputError(f"{label}: cannot be asked again, since its files are gone or have changed")
        explainer = Explainer(baseline, candidate, front.say)
        with closing(loader), within(budget.started, args.budget, front):
            explainer.run(cases)
        if not (found := explainer.found):
            print(
                f"In {n.counted(budget.requests, 'request')}, no lost case went wrong twice for {label} "
                "and right for the baseline."
            )
            print("Name one with --case, or give a longer --budget.")
            return ExitStatus.FAILED
        at_once = len(found.candidate.bodies) > found.candidate.before + 1
        parties, is_private = (
            [_party(each, at_once) for each in (baseline, candidate)],
            found.row.lane == OWN_LANE,
        )
        cause = (
            cause_of(test, test.comparison.reasons[0], folder.setup)
            if test.comparison and (test.status == "rejected" or test.is_seen_to_lose)
            else None
        )
        report = render_bug_report(found, cause, *parties, is_private=is_private, key_variable=key.variable)
        requests = {
            name: json.dumps(body, indent=2, ensure_ascii=False) + "\n"
            for name, body in found.requests(parties[1].model).items()
        }
        place = folder.run_folder(label) / "explanation"
        _write(
            place,
            {name: key.redact_output(text) for name, text in (requests | {"issue.md": report}).items()},
            is_private,
        )
    messages = n.counted(found.messages, "message")
    others = f", with {n.counted(len(requests) - 1, 'other request')}" if len(requests) > 1 else ""
    lines = [
        f"{label} fails a request of {messages}{others}, that {study.baseline.label} gets right:",
        f"  {found.candidate.miss}",
        f"It is from {found.row.case_id}, and took {n.counted(budget.requests, 'request')}.",
        *cure_lines(found),
        *[PRIVATE] * is_private,
        "",
        f"request: {place / 'request.json'}",
        f"report: {place / 'issue.md'}",
    ]
    print("\n".join(map(printable, lines)))
    return ExitStatus.OK


def _party(arm: Arm, at_once: bool) -> Party:
    deployment, manifest = arm.deployment, arm.manifest
    command = deployment.command_for(at_once)
    start = command and without_paths(command, deployment).replace("{port}", PORT)
    # llama-server takes any name, and its own is a path of this machine.
    model = deployment.ollama_tag or (
        short_name(manifest.model) if command and manifest.dialect == "llama.cpp" else manifest.model
    )
    facts = {
        "Model": ", ".join(map(str, deployment.hub))
        or ", ".join(each.path.name for each in deployment.files)
        or model,
        "Revision": deployment.hub[0].revision if deployment.hub else None,
        "SHA-256": ", ".join(filter(None, (each.sha256 for each in deployment.files)))
        or manifest.server.weights,
        "Server": f"{manifest.dialect} {manifest.server.build or '(its build is not told)'}",
        "Command": start,
        "Context window": n.count(manifest.server.context_window),
    }
    url = "".join(locate_api(deployment.url or f"127.0.0.1:{PORT}")) + CHAT
    return Party(deployment.label, model, url, start, {name: fact for name, fact in facts.items() if fact})


def _write(place: Path, files: dict[str, str], is_private: bool) -> None:
    with explained(place, "written"):
        place.mkdir(exist_ok=True)
        place.chmod(0o700 if is_private else place.stat().st_mode)
        for stale in place.glob("request-*.json"):
            stale.unlink()
    for name, text in files.items():
        write_text(place / name, text)
