"""Derive a workload with a secret seed, from a private key and a release id.

The same key, release id and template give the same cases. Keep the output as private as the key.

The seed is the first 16 bytes, big-endian, of HMAC-SHA-256 under the key. The message is the hexadecimal
SHA-256 of ["shiftedx-holdout-v1", RELEASE_ID, TEMPLATE_SEED, TEMPLATE_LANES], as JSON with sorted keys and
no spaces. Rows and manifests do not hold the seed. Do not pass the output through a tool that rounds large
numbers. A key of under 16 bytes gets a warning, since guesses can be tried against published case hashes.

A server sees the cases that it is asked, so move to a new release id once they have reached one that you do
not control. A claim that ranks models in public needs all of this, and only the protocol is checked:

- Complete runs of context-release-v1 and suites-release-v1, with the seeds of one release id.
- One sampler, thinking setting and output budget, with the revisions, quant, KV cache, runtime, surface and
  backend declared.
- A published export that passes validate-release, with the raw run kept in private.
- Lanes apart, each with its interval, and harness results apart. No ranking may rest on an inconclusive
  comparison, or cross release ids.
"""

import argparse
import hmac
import os
import re
import sys
from pathlib import Path

from pytest_shiftedx.cli.outputs import protect_inputs
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.registry import plan_lane
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.files import load, write_record
from pytest_shiftedx.records.workload import Workload, find_config
from pytest_shiftedx.text import printable

SEED_BYTES = 16


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--template", required=True, metavar="NAME_OR_PATH", help="the workload to give a new seed")
    add("--release-id", required=True, metavar="ID", help="a public name; each one gives other cases")
    add("--master-key-env", required=True, metavar="NAME", help="the environment variable that holds the key")
    add("--output", required=True, type=Path, metavar="FILE", help="the workload to write; keep it private")


def run(args: argparse.Namespace) -> int:
    key, release = _key(args.master_key_env), args.release_id.strip()
    if not release or not release.isprintable():
        raise InputError("--release-id: must be one line of text")
    if key in os.fsencode(release) and len(key) >= SEED_BYTES:
        raise InputError("--release-id: holds the key, but a release id is public")
    path = find_config(args.template)
    protect_inputs([args.output], [path])
    template = load(Workload, path)
    holdout = derive(template, release, key)
    hooks = standalone_hooks()
    report = [f"Wrote {args.output}. Keep it private: it holds the seed."]
    for lane in template.lanes:
        public, secret = (plan_lane(workload, lane, path, hooks).cases for workload in (template, holdout))
        known = {case.hash for case in public}
        report.append(
            f"{lane}: {sum(case.hash not in known for case in secret)} of {len(secret)} cases are new"
        )
    umask = os.umask(0o077)
    try:
        write_record(args.output, holdout)
    finally:
        os.umask(umask)
    print("\n".join(map(printable, report)))
    if len(key) < SEED_BYTES:
        print("warning: a key this short can be guessed from published case hashes", file=sys.stderr)
    return ExitStatus.OK


def derive(template: Workload, release: str, key: bytes) -> Workload:
    message = fingerprint(["shiftedx-holdout-v1", release, template.seed, template.lanes])
    seed = int.from_bytes(hmac.digest(key, message.encode(), "sha256")[:SEED_BYTES], "big")
    name = f"{template.name}-holdout-{release}"
    description = f"{template.name} with a secret seed, for the release {release}."
    return template.model_copy(update={"name": name, "description": description, "seed": seed})


def _key(variable: str) -> bytes:
    # A key read from a file often ends in a line break.
    if key := os.environ.get(variable, "").strip():
        return os.fsencode(key)
    # Someone may have given the key itself.
    shown = variable if re.fullmatch(r"[A-Z]+(?:_[A-Z]+)*", variable) else "of that name"
    raise InputError(f"--master-key-env: the environment variable {shown} is not set, or empty")
