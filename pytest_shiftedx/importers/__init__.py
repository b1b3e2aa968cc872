"""Reads other tools' results and logs as runs. Each module in `IMPORTERS` has an `IMPORTER`."""

# Each is the command import-NAME. A module is loaded only when its command is run.
IMPORTERS = {
    "lm-eval": ("lm_eval", "turn lm-eval's logged samples into a run"),
    "inspect": ("inspect_ai", "turn Inspect's logs into a run"),
    "tau2": ("tau2", "turn tau2-bench results into a run"),
    "recording": ("recording", "turn a portable recording into a run"),
}
