"""A manifest in words: the terms under which a run's figures hold."""

import json
from collections.abc import Mapping
from typing import Any

from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.variants import Variant
from pytest_shiftedx.report import numbers as n


def contract_of(manifest: Manifest) -> dict[str, str]:
    variants = manifest.variants.variants
    terms = {
        "Label": manifest.label,
        "Model": manifest.model,
        "Runtime": " ".join(filter(None, [manifest.dialect, manifest.server.build])),
        "Workload": f"{manifest.workload.name}, {n.counted(len(manifest.plan), 'case')}",
        "Request": settings(manifest.request),
        "Changed for the server": "; ".join(manifest.server.adjusted.changes()),
        "Variants": ", ".join(variant.name for variant in variants) if len(variants) > 1 else "",
        "Thinking": "; ".join(dict.fromkeys(map(thinking, variants))),
        "Trials": n.count(manifest.trials),
        "Workers": n.count(manifest.concurrency) if manifest.concurrency > 1 else "",
        "Declared": ", ".join(f"{key}={value}" for key, value in manifest.declared.items()),
        "Sandbox": manifest.sandbox or "",
        "Started": manifest.started_at.strftime("%Y-%m-%d %H:%M %Z") if manifest.started_at else "",
        "Run": manifest.run_id + (" (diagnostic)" if manifest.diagnostic else ""),
    }
    return {name: term for name, term in terms.items() if term}


def settings(request: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {json.dumps(value, ensure_ascii=False)}" for key, value in request.items())


def thinking(variant: Variant) -> str:
    switch = {True: "on", False: "off", None: "no switch sent"}[variant.thinking]
    return f"{switch}, effort {variant.reasoning_effort}" if variant.reasoning_effort else switch
