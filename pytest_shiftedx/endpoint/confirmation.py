"""Checks each reply for proof that the model and the settings asked for are the ones that ran."""

from __future__ import annotations

import re
import time
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any

from pytest_shiftedx.endpoint.values import count, flag, label
from pytest_shiftedx.errors import EndpointError, InputError

if TYPE_CHECKING:
    from pytest_shiftedx.endpoint.dialect import Fields
    from pytest_shiftedx.endpoint.discovery import ServedModel
    from pytest_shiftedx.endpoint.http.assembly import Completion
    from pytest_shiftedx.records.manifest import ServerFacts

# MTPLX's fields. They are checked under every dialect, since other servers take them and do nothing.
DEPTH_FIELDS = ("depth", "mtp_depth", "speculative_depth", "draft_block_size", "gemma_draft_block_size")
# The most of a run's time that goes on asking the server which weights it has.
WATCH_SHARE = 0.02


def other_model(deployment: ServedModel, completion: Completion) -> str | None:
    """Return why the reply is not from the model that was asked for, if it is not."""
    asked, stats = deployment.wire_model, completion.extras.get("mtplx_stats", {})
    same, before, now = deployment.dialect.same_model, deployment.facts.served_model, completion.model
    if now and before and now != before:
        # Replicas may each add a folder of their own to the name, but a date names another snapshot.
        snapshots = set(re.findall(r"-\d{4}-\d\d-\d\d(?!\S)", f"{before} {now}"))
        if not (same(asked, before) and same(asked, now)) or len(snapshots) > 1:
            return f"'{before}' answered for the model '{asked}' when the run began, but now '{now}' does"
    elif now and not before and not same(asked, now):
        return f"asked for the model '{asked}', but '{now}' answered"
    if stats.get("request_model_matches_served_model") is False:
        return f"asked for the model '{asked}', but the server says that another one answered"
    return None


def other_weights(deployment: ServedModel) -> str | None:
    """Return how the loaded weights have changed since the run began. A stable name can hide that."""
    before, began = _weights(deployment.facts), time.monotonic()
    if not before or began < deployment.watch.due:
        return None
    try:
        now = _weights(deployment.describe_again())
    except (EndpointError, InputError):
        return None
    for what, value in before.items():
        if now.get(what, value) != value:
            return f"the server's {what} changed during the run, from {value} to {now[what]}"
    deployment.watch.due = began + (time.monotonic() - began) / WATCH_SHARE
    return None


def _weights(facts: ServerFacts) -> dict[str, Any]:
    """Files go by name alone, since each replica may keep them in a folder of its own."""
    told = {
        "weights": facts.weights,
        "weights file": facts.weights_path and PureWindowsPath(facts.weights_path).name,
        "type of weights": facts.weights_type,
        "adapters": facts.adapters and [PureWindowsPath(adapter).name for adapter in facts.adapters],
    }
    return {what: value for what, value in told.items() if value is not None}


def unapplied_setting(fields: Fields, thinking: bool | None, completion: Completion) -> str | None:
    """Return the first setting that the reply contradicts, or fails to confirm where it must."""
    stats = completion.extras.get("mtplx_stats", {})
    if ignored := stats.get("client_control_fields_ignored") or stats.get("client_sampler_fields_ignored"):
        return f"the server ignored these request fields: {ignored}"
    if thinking is not None and flag(stats.get("request_enable_thinking")) is (not thinking):
        return f"asked for thinking {_on(thinking)}, but the server ran with it {_on(not thinking)}"
    if thinking is False and completion.reasoning.strip():
        return "asked for thinking off, but the reply holds reasoning"
    return _unapplied_speculation(fields, stats)


def _unapplied_speculation(fields: Fields, stats: dict[str, Any]) -> str | None:
    mode = fields.get("generation_mode")
    depth = (
        0
        if mode == "ar"
        else next((fields[name] for name in DEPTH_FIELDS if fields.get(name) is not None), None)
    )
    if mode is None and depth is None:
        return None
    used_mode, used_depth = label(stats.get("generation_mode")), count(stats.get("mtp_depth"))
    asked = _describe(mode, depth)
    if used_mode is None:
        return f"asked for {asked}, but the reply does not confirm it; only MTPLX reads these fields"
    if used_mode == "ar":
        used_depth = used_depth or 0
    if mode in (None, used_mode) and depth in (None, used_depth):
        return None
    why = label(stats.get("mtp_disabled_reason"))
    return f"asked for {asked}, but the server ran {_describe(used_mode, used_depth)}" + (
        f" ({why})" if why else ""
    )


def _describe(mode: object, depth: object) -> str:
    return f"mode {mode or 'mtp'}" + ("" if depth is None else f" at depth {depth}")


def _on(switch: bool) -> str:
    return "on" if switch else "off"
