"""Makes a stored case's first request again, by running its test against an endpoint that sends nothing."""

import hashlib
import inspect
import runpy
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NoReturn

from pluggy import HookRelay

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.discovery import ServedModel, find_dialect
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.endpoint.requester import Requester
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import InputError, Ungraded
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.registry import find_lane
from pytest_shiftedx.records.manifest import Finding, Manifest
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.workload import shipped_folder
from pytest_shiftedx.run.attempt import endpoint_for, variants_of


class _Prepared(BaseException):
    """Ends the test, and carries the request's body."""


class _SilentEndpoint(Endpoint):
    def chat(self, prompt: Prompt | str) -> NoReturn:
        raise _Prepared(self._prepare(self._as_prompt(prompt)).body)

    def chat_at_once(self, prompts: Sequence[Prompt]) -> NoReturn:
        self.chat(prompts[0])

    def trace(self, prompt: Prompt) -> NoReturn:
        self.chat(prompt)

    def _count(self, prompt: Prompt, window: int) -> None:
        return None

    def _find(self, name: str, probe: Callable[[Requester], Finding]) -> Finding:
        return Finding(answer="yes", evidence="")


def first_request(manifest: Manifest, row: Row, case: Case, hooks: HookRelay) -> tuple[str, bool]:
    """Return the request's body, and whether it has the hash of what was sent."""
    from pytest_shiftedx.sandbox import Sandbox

    lane, variant = find_lane(row.lane, row.lane, hooks), variants_of(manifest)[row.variant]
    module = runpy.run_path(str(lane.module or shipped_folder("cases") / f"test_{row.lane}.py"))
    tests = (each for name, each in module.items() if name.startswith("test_") and callable(each))
    with closing(Client("http://localhost")) as client:
        served = ServedModel(
            client, find_dialect(str(manifest.dialect), hooks), manifest.model, manifest.server
        )
        trial = row.case_id, row.trial
        fixtures: dict[str, Callable[[], Any]] = {
            f"{row.lane}_case": lambda: case,
            "shiftedx_endpoint": lambda: endpoint_for(served, manifest, variant, trial, kind=_SilentEndpoint),
            "shiftedx_variant": lambda: variant,
            "shiftedx_tokenizer": lambda: Tokenizer.load(
                manifest.tokenizer.source if manifest.tokenizer else manifest.model
            ),
            "shiftedx_sandbox": lambda: Sandbox(allow_unisolated=False),
            "shiftedx_agentic_profile": lambda: manifest.agentic_profile,
        }
        try:
            for test in tests:
                if (names := inspect.signature(test).parameters.keys()) <= fixtures.keys():
                    test(**{name: fixtures[name]() for name in names})
        except _Prepared as prepared:
            body: bytes = prepared.args[0]
            return body.decode(), hashlib.sha256(body).hexdigest() == row.request_hash
        except Ungraded as error:
            raise InputError(str(error)) from None
    raise InputError("its test needs fixtures of its own")
