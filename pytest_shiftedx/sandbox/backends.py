"""The ways in which an operating system can isolate the child."""

import os
import shutil
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

from pytest_shiftedx.sandbox.seccomp import call_filter

CHILD = Path(__file__).resolve().with_name("child.py")
# The interpreter behind any virtual environment: the child needs no installed package.
PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
SYSTEM_LIBRARIES = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/nix/store"]
SYSTEM_FILES = ["/etc/ld.so.cache", "/usr/share/zoneinfo", "/dev/urandom"]


def readable() -> list[str]:
    """Return what Python needs in order to run. Not its whole prefix, which may be the user's home."""
    own = [CHILD, PYTHON, sysconfig.get_path("stdlib")]
    for prefix in (PYTHON.parent.parent, sys.base_prefix, sys.base_exec_prefix):
        own += [Path(prefix, "lib"), Path(prefix, sys.platlibdir)]
    paths = {*SYSTEM_LIBRARIES, *SYSTEM_FILES, *map(os.path.realpath, map(str, own))}
    return sorted(filter(os.path.exists, paths))


class Backend:
    """No isolation: only the quota, and the system-call filter where there is one."""

    name = "none"

    def wrapper(self, folder: Path) -> list[str]:
        """Return the words that go before the child's command."""
        return []

    def restrictions(self) -> dict[str, Any]:
        """Return the restrictions that the child applies to itself."""
        return {"landlock": None, "seccomp": call_filter().hex()}

    def status(self, returncode: int) -> int:
        return returncode


class Landlock(Backend):
    name = "landlock"

    def restrictions(self) -> dict[str, Any]:
        return super().restrictions() | {"landlock": readable()}


class Bubblewrap(Backend):
    name = "bubblewrap"

    def wrapper(self, folder: Path) -> list[str]:
        words = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        for path in readable():
            words += ["--ro-bind", path, path]
        words += ["--dev-bind", os.devnull, os.devnull, "--bind", str(folder), str(folder)]
        return [*words, "--remount-ro", "/", "--chdir", str(folder), "--"]

    def status(self, returncode: int) -> int:
        """bwrap reports a signal as a shell does."""
        return 128 - returncode if 128 < returncode < 160 else returncode


class Seatbelt(Backend):
    name = "sandbox-exec"
    # Of two rules that match, the later one wins. Where the system keeps its libraries changes with each
    # release, so reading is allowed except where people keep their files.
    PROFILE = """(version 1)
(deny default)
(allow process-exec)
(allow process-info* (target self))
(allow signal (target self))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.proc"))
(allow file-read*)
(deny file-read-data (subpath (param "HOME")) (subpath (param "TEMP")) (subpath "/Users") (subpath "/Volumes")
  (subpath "/System/Volumes/Data") (subpath "/private/tmp") (subpath "/private/var/folders"))
(allow file-read-data (subpath (param "FOLDER")) {readable})
(allow file-write* (subpath (param "FOLDER")) (literal "/dev/null"))
"""

    def wrapper(self, folder: Path) -> list[str]:
        paths = readable()
        if sysconfig.get_config_var("PYTHONFRAMEWORK"):
            paths.append(os.path.realpath(sys.base_prefix))  # the real executable and its library are here
        # As parameters, paths need no quoting.
        allowed = {f"READ_{number}": path for number, path in enumerate(paths)}
        profile = self.PROFILE.format(readable=" ".join(f'(subpath (param "{key}"))' for key in allowed))
        words = ["/usr/bin/sandbox-exec", "-p", profile]
        places = {"HOME": Path.home().resolve(), "TEMP": folder.parent, "FOLDER": folder}
        for key, path in (places | allowed).items():
            words += ["-D", f"{key}={path}"]
        return words


@cache
def candidates() -> list[Backend]:
    """Return the backends worth trying here, best first."""
    by_platform: dict[str, list[Backend]] = {"linux": [Landlock(), Bubblewrap()], "darwin": [Seatbelt()]}
    return by_platform.get(sys.platform, [])
