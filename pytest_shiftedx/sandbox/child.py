"""The script inside the sandbox: it confines itself, says that it is ready, and only then runs the job.

It sees the standard library alone. Once the job has begun, nothing that it reports is trusted.
"""

from __future__ import annotations

import ctypes
import errno
import importlib
import json
import os
import resource
import signal
import site
import stat
import struct
import sys

TYPE_CHECKING = False  # importing typing would add a fifth to the time of a job
if TYPE_CHECKING:
    from typing import Any, BinaryIO

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
WRITE_FILE, READ_FILE, READ_DIR = 1 << 1, 1 << 2, 1 << 3
# How many file rights Landlock's versions 1, 2 and 3 know. Later ones guard calls that seccomp refuses.
RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15}


def libc(function: str, *args: int | bytes | None) -> int:
    call = getattr(ctypes.CDLL(None, use_errno=True), function)
    result: int = call(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function} {args[0]!r}: {os.strerror(ctypes.get_errno())}")
    return result


def restrict_files(readable: list[str]) -> None:
    version = libc("syscall", LANDLOCK_CREATE_RULESET, None, 0, 1)
    everything = (1 << RIGHTS_BY_VERSION[min(version, 3)]) - 1
    ruleset = libc("syscall", LANDLOCK_CREATE_RULESET, struct.pack("=Q", everything), 8, 0)
    grants = dict.fromkeys(readable, READ_FILE | READ_DIR)
    for path, rights in (grants | {os.devnull: READ_FILE | WRITE_FILE, ".": everything}).items():
        place = os.open(path, os.O_PATH)
        if not stat.S_ISDIR(os.fstat(place).st_mode):
            rights &= ~READ_DIR
        libc("syscall", LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, place), 0)
        os.close(place)
    libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    libc("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def restrict_calls(program: bytes) -> bool:
    """Return False on a kernel or an emulator without seccomp. The self-check judges what is left."""
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    try:
        libc("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, header, 0, 0)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


def lower(limit: int, soft: int, spare: int = 0) -> None:
    ceiling = resource.getrlimit(limit)[1]
    hard = soft + spare if ceiling == resource.RLIM_INFINITY else min(soft + spare, ceiling)
    resource.setrlimit(limit, (min(soft, hard), hard))


def confine(job: dict[str, Any]) -> None:
    os.environ.clear()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for fatal in (signal.SIGXFSZ, signal.SIGXCPU, signal.SIGALRM):
        signal.signal(fatal, signal.SIG_DFL)
    signal.alarm(2 * int(job["wall_s"]) + 5)  # in case the parent is killed
    lower(resource.RLIMIT_CPU, job["cpu_s"], spare=1)
    lower(resource.RLIMIT_FSIZE, job["file_bytes"])
    lower(resource.RLIMIT_NOFILE, 64)
    lower(resource.RLIMIT_CORE, 0)
    if job["address_space"]:
        lower(resource.RLIMIT_AS, job["address_space"])
    if job["landlock"]:
        restrict_files(job["landlock"])
    if not (job["seccomp"] and restrict_calls(bytes.fromhex(job["seccomp"]))):
        lower(resource.RLIMIT_NPROC, 0)


def outcome_of(module: str, function: str, args: list[Any]) -> bytes:
    try:
        value = getattr(importlib.import_module(module), function)(*args)
        return json.dumps({"value": value}, allow_nan=False, ensure_ascii=False).encode()
    except BaseException as error:
        # The folder's name is random, and the same code should fail in the same words.
        words = f"{type(error).__name__}: {error}".replace(sys.path[0] + os.sep, "").removesuffix(": ")
        return json.dumps({"error": words[:1000].encode(errors="replace").decode()}).encode()


def make_calls(calls: list[list[Any]], report: BinaryIO) -> None:
    # Right code that prints a lot is still right.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    for module, _, _ in calls:
        sys.modules.pop(module, None)  # the job's file may be named like a module that this script uses
    for call in calls:
        report.write(outcome_of(*call) + b"\n")
        report.flush()
    os._exit(0)  # without waiting for threads


def run_script(name: str, report: BinaryIO) -> None:
    import runpy
    from contextlib import suppress

    sys.argv = [name]
    try:
        runpy.run_path(name, run_name="__main__")
    except MemoryError:
        with suppress(OSError):
            os.write(report.fileno(), b"memory\n")
        raise


def main() -> None:
    job = json.load(sys.stdin)
    report = os.fdopen(int(sys.argv[1]), "wb")
    site.setquit()
    try:
        confine(job)
    except OSError as error:
        sys.exit(str(error))
    sys.path.insert(0, os.path.realpath("."))
    report.write(b"ready\n")
    report.flush()
    if "script" in job:
        run_script(job["script"], report)
    else:
        make_calls(job["calls"], report)


if __name__ == "__main__":
    main()
