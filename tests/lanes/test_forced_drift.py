import json
import time
from collections import Counter

import numpy as np
import pytest

from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.registry import LANES, plan_lane
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.files import load
from pytest_shiftedx.records.workload import Workload, find_config
from tests.support.forced_server import REPLY, ForcedServer, SwappedServer, ToyModel
from tests.support.tokenizers import PLAIN, THINKING, saved_tokenizer

ONE, TWO = ({"drift": {"count": count, "forced": {}}} for count in (1, 2))
BASELINE = "--shiftedx-baseline=base"
ID_ROUTES = ["llama.cpp", "vllm", "sglang", "mtplx"]
TEXT_ROUTES = ["ollama", "mlx-lm"]


def shipped(name="drift-v2", own=None):
    workload = load(Workload, find_config(name))
    workload.lanes |= {"custom": {"cases": own}} if own else {}
    return plan_lane(workload, "drift", name, standalone_hooks())


@pytest.fixture
def arm(serve, run, folder):
    """Run one arm on a toy model. The run keeps its server as `server`."""

    def arm(label, *args, dialect="llama.cpp", lanes=ONE, toy=None, damage=0, kind=ForcedServer, **options):
        server = serve(toy or ToyModel(damage), kind=kind, dialect=dialect, **options)
        if dialect in ("mtplx", "mlx-lm") and toy is None:
            args = (*args, f"--shiftedx-tokenizer={saved_tokenizer(folder)}")
        named = f"--shiftedx-dialect={dialect}", f"--shiftedx-label={label}"
        finished = run(server, *named, *args, lanes=lanes, output=label)
        finished.server = server
        return finished

    return arm


def drift(finished, place=0):
    return finished.summary["comparisons"][place]["lanes"]["drift"]["drift"]


def true_kl(damage):
    """Return the full-vocabulary KL at each token of the reply to the first prompt, straight from the toy."""
    toy = ToyModel()
    prompt = toy.encode(toy.render({"messages": shipped("workload.json").cases[0].prompt.messages}))
    ids = toy.greedy(prompt, 64)
    both = ((toy.logprobs(prompt + ids[:n]), toy.logprobs(prompt + ids[:n], damage)) for n in range(len(ids)))
    return [float(np.exp(p) @ (p - q)) for p, q in both]


def test_the_cases_are_frozen():
    assert fingerprint([(case.id, case.hash) for case in shipped().cases])[:16] == "4f56bf3e086cb499"


def test_the_unforced_workload_keeps_its_settings():
    assert shipped("drift-v1", [{"id": "a", "prompt": "Hello"}]).recorded_settings == {"count": 24}


def test_any_first_cases_are_a_fair_mix():
    cases = shipped().cases
    families = [case.family for case in cases]
    assert len(set(families[:6])) == len(set(families)) == 6
    assert len({case.hash for case in cases}) == len(cases)
    assert not any(lane in case.id.removeprefix("drift") for case in cases for lane in LANES)
    for limit in range(6, len(cases)):
        counts = Counter(families[:limit])
        assert counts.pop("long-prompt") <= 1 + limit // 25
        assert max(counts.values()) - min(counts.values()) <= 1


def test_own_prompts_are_one_more_kind():
    tools = [{"type": "function", "function": {"name": "f"}}]
    messages = [{"role": "user", "content": "Call f."}]
    own = [{"id": "a", "prompt": "Hello"}, {"id": "b", "messages": messages, "tools": tools}]
    cases = shipped(own=own).cases
    prompts = [case.prompt for case in cases[:9] if case.family == "own"]
    assert sorted((each.messages[-1]["content"], each.tools) for each in prompts) == [
        ("Call f.", tools),
        ("Hello", []),
    ]
    assert [case for case in cases if case.family != "own"] == shipped().cases


def test_own_prompts_are_walked_and_not_stored(arm, folder):
    (folder / "own.csv").write_text("id,prompt,expected\na,Where is the secret door?,here\n")
    options = "--shiftedx-cases=own.csv", "-k", "drift"
    base = arm("base", *options)
    assert set(drift(arm("q", BASELINE, "--shiftedx-gate=significant", *options, damage=1))["kinds"]) == {
        "chat",
        "own",
    }
    assert "secret door" not in json.dumps([base.manifest, base.rows])


@pytest.mark.parametrize("dialect", [*ID_ROUTES, *TEXT_ROUTES])
def test_each_route_finds_the_true_divergence(arm, dialect):
    base = arm("base", dialect=dialect)
    assert (base.status, base.rows[0]["response"]["content"].removesuffix("<|im_end|>")) == (0, REPLY)
    assert base.manifest["probes"]["forced-route"]["answer"] == "yes"
    same = drift(arm("same", BASELINE, dialect=dialect))
    assert (same["kl"], same["top1_agreement"], same["identical"], same["missing_positions"]) == (0, 1, 1, 0)

    candidate = arm("q", BASELINE, dialect=dialect, damage=1.5)
    found, truth = drift(candidate), true_kl(1.5)
    compared = zip(
        base.rows[0]["response"]["trace"]["tokens"],
        candidate.rows[0]["response"]["trace"]["tokens"],
        strict=True,
    )
    truth = [truth[place] for place, (one, other) in enumerate(compared) if one["top"] and other["top"]]
    assert (candidate.status, found["forced_prompts"], found["positions"]) == (0, 1, len(truth))
    assert found["top1_agreement"] < 1
    assert 0.85 * np.mean(truth) < found["kl"] < 1.02 * np.mean(truth)
    # Text cannot lead to the second or third byte of a character.
    unreachable = 2 if dialect in TEXT_ROUTES else 0
    assert found["positions"] + found["out_of_reach"] == found["baseline_tokens"] - unreachable
    assert (found["missing_positions"], found["out_of_reach"] <= unreachable) == (0, True)


@pytest.mark.parametrize(
    ("one", "other"),
    [("vllm", "llama.cpp"), ("llama.cpp", "ollama"), ("ollama", "llama.cpp"), ("mlx-lm", "mtplx")],
)
def test_one_model_does_not_drift_between_runtimes(arm, one, other):
    arm("base", dialect=one)
    found = drift(arm("q", BASELINE, dialect=other))
    assert (found["forced_prompts"], found["top1_agreement"]) == (1, 1)
    assert found["kl"] < 1e-4
    assert found["positions"] >= found["baseline_tokens"] - 3


def test_prompt_logprobs_take_one_request_and_as_many_tokens_as_the_server_allows(arm):
    arm("base", dialect="vllm")
    candidate = arm("q", BASELINE, dialect="vllm", most_top=30)
    *_, rendering, (_, scoring) = candidate.server.raw
    assert (rendering[0], scoring["prompt_logprobs"]) == ("/tokenize", 30)


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_an_unlikely_forced_token_does_not_lengthen_the_list(arm, dialect):
    arm("base", dialect=dialect)
    candidate = arm(
        "q", BASELINE, dialect=dialect, toy=ToyModel(reply="Nothing of the kind. " * 5), most_top=100
    )
    assert max(len(token["top"]) for token in candidate.rows[0]["response"]["trace"]["tokens"]) == 100


def test_mlx_lm_gets_past_a_prompt_that_is_wholly_cached(arm, folder):
    # The first step and its extra token end with this character, after which the second step starts.
    toy = {"toy": ToyModel(reply="The code雨 is the same"), "dialect": "mlx-lm"}
    tokenizer = f"--shiftedx-tokenizer={saved_tokenizer(folder)}"
    arm("base", tokenizer, **toy)
    candidate = arm("q", BASELINE, tokenizer, **toy)
    assert (candidate.status, drift(candidate)["missing_positions"]) == (0, 0)
    assert any(body["prompt"].endswith("\0") for _, body in candidate.server.raw)


def test_a_server_may_hang_up_after_chat_and_not_after_other_routes(serve, run):
    class HangsUp(ForcedServer):
        def answer_chat(self, handler, body):
            super().answer_chat(handler, body)
            handler.close_connection = True
            time.sleep(0.05)  # so that the next request is sent before the line is seen to be dead

    assert run(serve(kind=HangsUp), "--shiftedx-dialect=llama.cpp", lanes=TWO).status == 0


def test_thinking_is_off_and_the_sampler_is_greedy(arm):
    options = "--shiftedx-thinking=on", "--shiftedx-request=temperature=1"
    raw = arm("base", *options, toy=ToyModel(template=THINKING)).server.raw
    switches = [body["chat_template_kwargs"] for path, body in raw if path == "/apply-template"]
    assert switches == [{"enable_thinking": False}] * 2
    assert {body["temperature"] for path, body in raw if path == "/completion"} == {0}


@pytest.mark.parametrize("template", [PLAIN, PLAIN.replace("if tools", "if false")])
def test_tools_are_in_the_prompt_whatever_the_template(arm, template):
    base = arm("base", lanes=TWO, toy=ToyModel(template=template))
    prompt = next(body["prompt"] for path, body in reversed(base.server.raw) if path == "/completion")
    assert base.status == 0
    assert "place_order" in base.server.toy.text(prompt)


@pytest.mark.parametrize(
    ("options", "why", "has_kl"),
    [
        ({"dialect": "openai"}, "has no route", True),
        ({"dialect": "vllm", "shift": 1}, "does not find them the likeliest", True),
        ({"dialect": "mtplx", "toy": ToyModel()}, "--shiftedx-tokenizer", False),
        ({"toy": ToyModel(kind="superword")}, "different tokens", False),
    ],
)
def test_without_a_route_it_falls_back_and_says_so(arm, options, why, has_kl):
    arm("base")
    candidate = arm("q", BASELINE, "--shiftedx-max-drift=1", damage=3, **options)
    found = drift(candidate)
    assert (found["forced_prompts"], found["kl"] is not None) == (0, has_kl)
    assert why in found["notes"][0]
    assert why in candidate.rows[0]["reason"]
    assert "were not forced" in candidate.output
    assert found["positions"] + found["missing_positions"] == found["baseline_tokens"] > found["positions"]


def test_a_route_that_sees_another_prompt_than_chat_is_not_used(arm, folder):
    other = saved_tokenizer(folder, template="Today is Monday." + PLAIN)
    base = arm("base", f"--shiftedx-tokenizer={other}", dialect="mlx-lm", toy=ToyModel())
    assert base.manifest["probes"]["forced-route"]["answer"] == "no"
    assert "tokens through chat" in base.rows[0]["reason"]


def test_text_that_is_split_otherwise_is_not_compared_and_meets_no_limit(arm):
    odd = ToyModel()
    odd.script = [*odd.encode("T"), *odd.encode("he"), *odd.script[1:]]
    arm("base", toy=odd)
    candidate = arm("q", BASELINE, "--shiftedx-max-drift=10", dialect="ollama")
    found = drift(candidate)
    assert (found["positions"], found["out_of_reach"]) == (2, found["baseline_tokens"] - 2)
    assert (candidate.status, "cannot be asked about most" in candidate.output) == (1, True)


@pytest.mark.parametrize(("dialect", "words"), [("ollama", "雨の図書館"), ("mlx-lm", "мир")])
def test_gaps_that_a_runtime_always_has_do_not_count_against_a_limit(arm, folder, dialect, words):
    lanes = {"drift": {"count": 1, "forced": {"reply_tokens": 128}}}
    options = {"toy": ToyModel(reply=f"{REPLY} {words} " + "the same as the code " * 12), "lanes": lanes}
    tokenizer = f"--shiftedx-tokenizer={saved_tokenizer(folder)}"
    arm("base", dialect="vllm", **options)
    candidate = arm("q", BASELINE, "--shiftedx-max-drift=0.001", tokenizer, dialect=dialect, **options)
    assert (candidate.status, drift(candidate)["missing_positions"]) == (0, 0), candidate.output
    assert drift(candidate)["out_of_reach"] >= 5
    if dialect == "ollama":
        assert not any("shift" in body for _, body in candidate.server.raw)


def test_a_candidate_that_stops_early_is_not_excused(arm):
    arm("base")
    assert (
        drift(arm("q", BASELINE, dialect="ollama", toy=ToyModel(reply="The code")))["missing_positions"] > 10
    )


@pytest.mark.parametrize("reply", [REPLY, "<think> The <think> code"])
def test_llama_cpp_has_its_cache_on_for_every_step_forward_and_for_no_other(arm, reply):
    base = arm("base", toy=ToyModel(reply=reply), lanes=TWO)
    steps = [body for path, body in base.server.raw if path == "/completion"]
    assert (base.status, base.manifest["probes"]["forced-route"]["answer"]) == (0, "yes")
    # The probe's two walks, the two cases, and once for each special token.
    assert sum(not body["cache_prompt"] for body in steps) == 5 + ("<think>" in reply)


@pytest.mark.parametrize(
    ("set_params", "is_forced"), [({"damage": 2}, False), ({"damage": 0.3}, False), ({"top_p": 0.9}, True)]
)
def test_drift_measures_what_llama_swap_serves_through_chat(arm, set_params, is_forced):
    arm("base")
    found = drift(arm("q", BASELINE, kind=SwappedServer, set_params=set_params))
    assert (found["forced_prompts"] == 1, found["kl"] < 1e-4) == (is_forced, is_forced)


CALLING = PLAIN.replace(
    "{{ message.content }}",
    "{{ message.content or '' }}{% for call in message.tool_calls or [] %}"
    "<call>{{ call.function.name }} {{ call.function.arguments.door }}</call>{% endfor %}",
)
CALL = {"id": "a", "function": {"name": "open", "arguments": {"door": "雨 42"}}}
LOG = [
    {"role": "user", "content": "Open the door."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "done"},
    {"role": "assistant", "content": "The door was changed."},
]


@pytest.mark.parametrize(
    ("one", "other", "options"),
    [
        ("llama.cpp", "vllm", {}),
        ("llama.cpp", "ollama", {"is_strict": True}),
        ("vllm", "llama.cpp", {}),
        ("sglang", "mlx-lm", {}),
        ("mtplx", "llama.cpp", {}),
        ("ollama", "llama.cpp", {}),
        ("mlx-lm", "vllm", {}),
    ],
)
def test_the_recorded_turns_are_what_is_compared(arm, folder, one, other, options):
    log = [*LOG, {"role": "user", "content": "Thanks."}]
    (folder / "log.json").write_text(json.dumps([{"id": "a", "messages": log}]))
    tokenizer = f"--shiftedx-tokenizer={saved_tokenizer(folder, template=CALLING)}"
    args = "--shiftedx-cases=log.json", tokenizer, "-k", "turn"
    base = arm("base", *args, dialect=one, toy=ToyModel(template=CALLING), **options)
    assert [row["response"]["content"].lstrip() for row in base.rows] == [
        "<call>open 雨 42</call>",
        LOG[3]["content"],
    ]
    same = drift(arm("same", BASELINE, *args, dialect=other, toy=ToyModel(template=CALLING)))
    assert (same["forced_prompts"], same["kl"] < 1e-3) == (2, True), same
    assert same["kinds"]["own-call"]["positions"] > 5  # raw text reaches only some


@pytest.mark.parametrize(
    "template", [THINKING, PLAIN.replace("{{ message.content }}", "{{ message.content }} ")]
)
def test_a_turn_is_cut_out_of_whatever_the_template_puts_around_it(arm, folder, template):
    (folder / "log.json").write_text(json.dumps([{"messages": [LOG[0], LOG[3]], "prompt": "Thanks."}]))
    base = arm("base", "--shiftedx-cases=log.json", "-k", "turn", toy=ToyModel(template=template))
    assert [row["response"]["content"].lstrip() for row in base.rows] == [LOG[3]["content"]]


def test_a_long_conversation_is_measured_from_its_start_to_its_end():
    cases = shipped(own=[{"messages": [{"role": "assistant", "content": "Hello."}, *LOG * 10]}]).cases
    ends = {
        kind: [len(case.prompt.messages) for case in cases if case.family == kind]
        for kind in ("own-call", "own")
    }
    assert ends == {"own-call": [3, 15, 27, 39], "own": [5, 17, 29, 41]}


def test_a_case_that_the_baseline_lacks_waits_for_it(arm):
    arm("base", "--shiftedx-limit=1", lanes=TWO)
    assert [row["outcome"] for row in arm("q", BASELINE, lanes=TWO).rows] == ["measured", "skipped"]
    arm("base", lanes=TWO)
    assert drift(arm("q", BASELINE, lanes=TWO))["forced_prompts"] == 2


def test_a_limit_can_be_raised_on_both_arms(arm):
    for limit in (4, 5):
        options = f"--shiftedx-limit={limit}", "--shiftedx-config=drift-v2"
        arm("base", *options, lanes=None)
        candidate = arm("q", BASELINE, "--shiftedx-max-drift=0.01", *options, lanes=None)
        assert (candidate.status, drift(candidate)["forced_prompts"]) == (0, limit)
    assert arm("bad", BASELINE, "--shiftedx-max-drift=0.01", *options, lanes=None, damage=1).status == 1


def test_workers_get_the_baselines_tokens(arm):
    arm("base", lanes=TWO)
    alone, spread = (arm(f"q{n}", BASELINE, f"-n{n}", lanes=TWO, damage=1.5, has_slots=True) for n in (0, 2))
    assert drift(alone) == drift(spread)
    assert drift(spread)["forced_prompts"] == 2


def test_show_does_not_call_a_forced_reply_empty(arm, bench):
    arm("base", lanes=TWO)
    case = arm("q4", BASELINE, lanes=TWO).rows[0]["case_id"]
    assert ["was forced along" in bench("show", run, case)[1] for run in ("base", "q4")] == [False, True]


def test_variants_follow_their_parent_whichever_goes_first(serve, run, folder):
    class Damageable(ForcedServer):
        def llama_cpp(self, path, body):
            self.toy.damage = body.get("damage", 0)
            return super().llama_cpp(path, body)

    variants = [{"name": "sound"}, {"name": "damaged", "request": {"damage": 3}}]
    (folder / "variants.json").write_text(json.dumps({"parent": "sound", "variants": variants}))
    options = "--shiftedx-dialect=llama.cpp", "--shiftedx-variants=variants.json"
    finished = run(serve(kind=Damageable), *options, lanes=TWO)
    assert [row["variant"] for row in finished.rows] == ["sound", "damaged", "damaged", "sound"]
    assert [row["response"]["content"] for row in finished.rows] == [REPLY, "", "", REPLY]
    assert (drift(finished)["forced_prompts"], drift(finished)["missing_positions"]) == (2, 0)
    assert drift(finished)["kl"] > 1


def test_the_reports_show_it_and_an_export_keeps_the_figures_without_the_text(arm, bench, folder):
    arm("base", lanes=TWO, dialect="vllm")
    candidate = arm("q", BASELINE, lanes=TWO, damage=1.5)
    private = drift(candidate)
    assert bench("summarize", "base", "q", "--baseline=base", "--markdown=summary.md")[0] == 0
    for shown in (
        candidate.output,
        (folder / "summary.md").read_text(),
        (folder / "q/report.html").read_text(),
    ):
        assert all(
            part in shown for part in ("Drift by kind of text", "tool-call", "Drift at its worst", "became")
        )

    for label in ("base", "q"):
        status, printed = bench("export-public-results", label, "--output=public")
        assert status == 0, printed
        assert "no drift figures" not in printed
    published = "".join(path.read_text() for path in (folder / "public").iterdir())
    salt = candidate.rows[0]["response"]["trace"]["salt"]
    assert not any(secret in published for secret in ('" door"', "The code", '"The"', salt, '"id":1'))
    ledgers = sorted(folder.glob("public/*.jsonl"))
    assert bench("summarize", *ledgers, "--baseline=base", "--output=public.json")[0] == 0
    public = json.loads((folder / "public.json").read_text())["comparisons"][0]["lanes"]["drift"]["drift"]
    for worst in private["worst"]:
        worst |= dict.fromkeys(["context", "baseline_token", "candidate_token"])
    assert public == private
