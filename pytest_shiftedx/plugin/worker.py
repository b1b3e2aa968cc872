"""An xdist worker's side of a run: it connects to the replica that it was given."""

import pytest

from pytest_shiftedx.endpoint.client import Client
from pytest_shiftedx.endpoint.discovery import Deployment, find_dialect
from pytest_shiftedx.plugin.runner import CaseRunner
from pytest_shiftedx.plugin.usage import usage_errors
from pytest_shiftedx.run.messages import Assignment


class Worker:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        assignment, manifest = self.assignment, self.assignment.manifest
        with usage_errors("on a worker: "):
            client = Client(manifest.endpoints[assignment.replica], assignment.api_key_env)
            dialect = find_dialect(str(manifest.dialect), session.config.hook)
        session.config.add_cleanup(client.close)
        deployment = Deployment(client, dialect, manifest.model, manifest.server)
        CaseRunner(assignment, deployment, tokenizer=None).take_on(session)
