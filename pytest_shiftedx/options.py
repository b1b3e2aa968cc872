"""The options of a run, declared once for pytest's flags, its ini keys and shiftedx-bench."""

from typing import Literal, NamedTuple


class Option(NamedTuple):
    name: str
    metavar: str | None
    help: str
    kind: Literal["text", "path", "list", "flag"] = "text"
    asks: bool = True
    """Whether it bears on how a case is asked, and so belongs in the command that reruns one."""

    @property
    def key(self) -> str:
        return self.name.replace("-", "_")

    @property
    def ini_key(self) -> str:
        return f"shiftedx_{self.key}"

    @property
    def flag(self) -> str:
        return f"--shiftedx-{self.name}"

    def arguments(self, value: str | list[str] | bool) -> list[str]:
        """Return the pytest arguments that give the option this value."""
        if isinstance(value, bool):
            return [self.flag] if value else []
        return [f"{self.flag}={text}" for text in ([value] if isinstance(value, str) else value)]


SERVER_OPTIONS = (
    Option("endpoint", "URL", "an OpenAI-compatible server; repeat it for identical replicas", "list"),
    Option("serve", "COMMAND", "start this server ({port} is filled in), wait for it and always stop it"),
    Option("local", "MODEL", "serve a hub model or a folder with `transformers serve`", "path"),
)

OPTIONS = (
    *SERVER_OPTIONS,
    Option("model", "ID", "the served model (default: the only one listed)"),
    Option(
        "expect-model", "DIGEST", "refuse any other model than this one; rerun commands carry it", asks=False
    ),
    Option(
        "dialect",
        "NAME",
        "mtplx, llama.cpp, ollama, vllm, sglang, lm-studio, mlx-lm, transformers or openai "
        "(default: detected)",
    ),
    Option("tokenizer", "DIR_OR_ID", "for exact-token cases (default: the model, if it resolves)", "path"),
    Option("config", "NAME_OR_PATH", "the workload (default: the baseline's, or else quant-gate-v1)", "path"),
    Option("cases", "FILE", "your own cases, or logs of your traffic: a file or a folder", "path"),
    Option(
        "match",
        "KIND",
        "how they are graded where a row does not say: exact, number, choice, contains, regex, json or "
        "tool-call (default: the kind that the key plainly is)",
    ),
    Option(
        "column",
        "FIELD=NAME",
        "which column or key of the case file holds a field; the prompt may be a template with {{NAME}}",
        "list",
    ),
    Option(
        "profile", "auto|text|vision", "text leaves the vision lane out; vision demands it (default: auto)"
    ),
    Option("variants", "NAME_OR_PATH", "request variants, such as mtplx-parity-v1", "path"),
    Option("trials", "N", "repeats of each case (default: 1)"),
    Option("limit", "N", "only the first N cases of each lane; raising it later resumes", asks=False),
    Option("label", "NAME", "names this deployment (default: the model's short name)"),
    Option("declare", "KEY=VALUE", "what the API cannot tell, such as quant=Q4_K_M or surface=GPU", "list"),
    Option(
        "output",
        "DIR",
        "the run folder, or one .jsonl file; an existing run is resumed (default: new, under results/)",
        "path",
        asks=False,
    ),
    Option(
        "thinking", "auto|on|off", "auto is the variant's setting, or else on where the model has the switch"
    ),
    Option("reasoning-effort", "LEVEL", "the effort while thinking (default: medium)"),
    Option("request", "KEY=VALUE", "a request field, as JSON or text, such as temperature=1.0", "list"),
    Option("stream", "auto|on|off", "auto streams if the server's streams carry usage"),
    Option("timeout", "SECONDS", "the total deadline of one request (default: grows with the prompt)"),
    Option("api-key-env", "NAME", "the environment variable that holds the API key"),
    Option("agentic-set", "core|expanded|repo", "the agentic scenarios (default: core)"),
    Option("agentic-profile", "baseline|shiftedx-harness-v1", "what steers the agent (default: baseline)"),
    Option("allow-unisolated", None, "run model-written code where no OS isolation is available", "flag"),
    Option("protocol", "NAME_OR_PATH", "the rules in force (default: protocol-v1)", "path"),
    Option("min-accuracy", "X", "gate for each lane, from 0 to 1; 0 only reports", asks=False),
    Option(
        "baseline",
        "RUN",
        "pair with this earlier run, and pass only if the candidate is cleared",
        "path",
        asks=False,
    ),
    Option(
        "gate",
        "promotable|significant|non-inferior|zero-regression",
        "fail unless cleared (the default); if regressed; unless non-inferior; on any regressed case",
        asks=False,
    ),
    Option("margin", "X", "the loss of score that you accept (default: 0.05)", asks=False),
    Option("min-speedup", "X", "the least decode speed ratio (default: the variant file's)", asks=False),
    Option("max-drift", "KL", "the most drift from the baseline, in nats a token", asks=False),
    Option("context", "TOKENS", "the longest conversation that you need; 0 leaves conversations out"),
    Option("common-subset", None, "compare different workloads on the cases they share", "flag", asks=False),
    Option("stop-early", None, "stop once the candidate is shown to have regressed", "flag", asks=False),
    Option(
        "sequential",
        None,
        "with a baseline: ask in a seeded random order, and stop once cleared or rejected",
        "flag",
        asks=False,
    ),
)
