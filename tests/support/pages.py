"""Pages to test: made from runs, and from a decision such as `compare` records."""

import html
import re

from pytest_shiftedx.analysis.paired.draws import Answers, Order, key_of
from pytest_shiftedx.analysis.paired.sequential import SequentialTest
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.decision import CandidateResult, Decision, DeploymentResult
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.summary import Drift
from pytest_shiftedx.report.html import render_html
from tests.support.records import make_rows, make_run, summary_of

HOSTILE = "</pre></script><!--<img src=x onerror=alert(1)>\"'\u202e"


def page_of(*runs, **options):
    return render_html(summary_of(*runs, **options), runs, standalone_hooks())


def text_of(page, start="</style>", end="<script"):
    shown = (
        re.sub(r"<script type.*?</script>", "", page, flags=re.DOTALL).partition(start)[2].partition(end)[0]
    )
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", shown)).split())


def decided_page(prefix="", sizes=(180, 240, 380), **decision):
    """Q8 is the pick. Q2 was rejected, Q4 is undecided, and F16 was not needed."""
    letters = {"BF16": "P" * 100, "Q2": "WWWP" * 3, "Q4": "PPPPPPPPPW" * 4, "Q8": "P" * 100}
    runs = [make_run(prefix + label, quality=each.ljust(100, ".")) for label, each in letters.items()]

    summary = summary_of(*runs, baseline=f"{prefix}BF16")

    def result(label, status, size):
        before, after = make_rows(letters["BF16"]), make_rows(letters.get(label, ""))
        order = Order(checks=[], draws=[[key_of(row)] for row in before])
        test = SequentialTest(order, Answers(before, 1), Answers(after, 1), Limits()).result()
        for each in summary.comparisons:
            if each.candidate == prefix + label:
                each.sequential, each.speed_ratio = test, 710 / size
                each.lanes["quality"].drift = Drift(prompts=1, identical=0, identical_ci=(0, 1), kl=1 / size)
        found = next((each for each in summary.comparisons if each.candidate == prefix + label), None)
        figures = found.model_dump(include={"pairs", "delta", "ci"}) if found else {}
        return CandidateResult(label=prefix + label, status=status, size_bytes=size * 10**6, **figures)

    wanted = [
        ("Q2", "rejected", sizes[0]),
        ("Q4", "undecided", sizes[1]),
        ("Q8", "cleared", sizes[2]),
        ("F16", "untested", 700),
    ]
    defaults = {
        "baseline": f"{prefix}BF16",
        "baseline_result": DeploymentResult(label=f"{prefix}BF16", size_bytes=710 * 10**6),
        "candidates": [result(*each) for each in wanted],
        "pick": f"{prefix}Q8",
        "prefer": "size",
        "answer": "Ship Q8, the smallest that is cleared.",
        "advice": ["Q4 could still be cleared."],
        "next": "shiftedx-bench compare BF16.gguf Q4.gguf --budget 30m",
        "mix": [
            {"lane": "quality", "family": "sums", "share": 1, "pilot_passed": 3, "pilot_asked": 4},
            {"lane": "quality", "family": "proofs", "pilot_asked": 4, "left_out": "too hard"},
        ],
    }
    summary.decision = Decision(**defaults | decision)
    return render_html(summary, runs, standalone_hooks())
