"""Spreads a run over xdist's workers, each of which keeps to one replica.

No other module touches private parts of xdist. They are why pyproject.toml bounds its version.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pytest
from xdist.scheduler import LoadScopeScheduling
from xdist.workermanage import WorkerController, parse_tx_spec_config

from pytest_shiftedx.plugin.recorder import Recorder
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.run.messages import WorkerInput


def count_workers(config: pytest.Config) -> int:
    return len(parse_tx_spec_config(config))


class CaseScheduling(LoadScopeScheduling):  # type: ignore[misc]
    """Hands out together the tests that the workers gave one xdist_group, in the order of collection."""

    def __init__(self, config: pytest.Config, log: Any, recorded: set[str]) -> None:
        config.option.loadscopereorder = False
        super().__init__(config, log)
        self._recorded = recorded
        self._groups: dict[str, str | None] = {}

    def add_node_collection(
        self, node: WorkerController, collection: Sequence[str], group_names: Sequence[str | None]
    ) -> None:
        self._groups |= zip(collection, group_names, strict=True)
        super().add_node_collection(node, collection)

    def remove_node(self, node: WorkerController) -> Any:
        """A worker may die between a case's row and its teardown. That case is not handed out again."""
        for unit in self.assigned_work.get(node, {}).values():
            unit.update(dict.fromkeys(unit.keys() & self._recorded, True))
        return super().remove_node(node)

    def _split_scope(self, nodeid: str) -> str:
        return self._groups[nodeid] or nodeid


class Distribution:
    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self.config, self.recorder = config, recorder
        self._replica_of: dict[WorkerController, int] = {}
        self._dead_replicas: set[int] = set()
        self._recorded: set[str] = set()
        self._tokenizer: str | None = None
        recorder.on_unreachable = self._give_up_replica
        recorder.on_stop = self._stop_workers

    # Before xdist starts the workers.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # Only the workers will know what is selected.
        recorder = self.recorder
        recorder.open(wants_tokenizer=bool(recorder.arguments.other_paths) or recorder.plan.needs_tokenizer)
        if recorder.run and recorder.run.tokenizer:
            self._tokenizer = recorder.run.tokenizer.dumps()

    def pytest_configure_node(self, node: WorkerController) -> None:
        recorder, assignment = self.recorder, None
        if run := recorder.run:
            replicas = range(len(run.replicas))
            load = Counter(self._replica_of.values())
            replica = self._replica_of[node] = min(
                replicas, key=lambda n: (n in self._dead_replicas, load[n])
            )
            sharing = max(math.ceil(recorder.workers / len(replicas)), load[replica] + 1)
            assignment = recorder.assignment(replica, sharing)
            assignment.tokenizer = self._tokenizer
        worker_input = WorkerInput(
            spec=recorder.plan.spec,
            selectors=recorder.arguments.selectors,
            assignment=assignment,
        )
        node.workerinput["shiftedx"] = worker_input.model_dump_json()

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> CaseScheduling:
        return CaseScheduling(config, log, self._recorded)

    def pytest_shiftedx_row(self, row: Row) -> None:
        self._recorded.add(str(row.nodeid))

    def pytest_testnodedown(self, node: WorkerController) -> None:
        self._replica_of.pop(node, None)

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        """The scheduler hands the case out again, so the model has failed nothing."""
        report.longrepr = (crashitem, 0, f"{report.longrepr}; the case is handed out again")
        report.outcome, report.when = "skipped", "setup"

    def pytest_keyboard_interrupt(self) -> None:
        """No later row is recorded, so a worker that waits for a reply gets a second to end, and not ten."""
        dsession: Any = self.config.pluginmanager.get_plugin("dsession")
        if dsession.nodemanager:
            dsession.nodemanager.EXIT_TIMEOUT = 1

    def _stop_workers(self, reason: str) -> None:
        dsession: Any = self.config.pluginmanager.get_plugin("dsession")
        dsession.shouldstop = reason

    def _give_up_replica(self, report: pytest.TestReport) -> bool:
        """Shut down the replica's workers. Return whether any other is left to carry on."""
        self._dead_replicas.add(self._replica_of[getattr(report, "node")])  # noqa: B009
        if set(self._replica_of.values()) <= self._dead_replicas:
            return False
        for node, replica in self._replica_of.items():
            if replica in self._dead_replicas:
                node.shutdown()
        return True
