import json
import subprocess
import sys

import pytest

from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.variants import Variant
from tests.support.tokenizers import PLAIN, counter, saved_tokenizer

MESSAGES = Prompt.of("Be brief.", "What is the code for the mill? " * 5).messages
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


@pytest.mark.parametrize("kind", ["bpe", "unigram", "wordpiece"])
def test_counts_as_the_server_does_with_one_start_token(tmp_path, kind):
    path = saved_tokenizer(tmp_path, kind)
    tokenizer = Tokenizer.load(path)
    assert tokenizer.count(MESSAGES, Variant()) == counter(path)({"messages": MESSAGES})
    assert tokenizer.count(MESSAGES, Variant(), TOOLS) == counter(path)(
        {"messages": MESSAGES, "tools": TOOLS}
    )


def test_thinking_settings_reach_the_template(tmp_path):
    tokenizer = Tokenizer.load(saved_tokenizer(tmp_path, thinking=True))
    assert tokenizer.render(MESSAGES, Variant()).endswith("<think>")
    assert tokenizer.render(MESSAGES, Variant(thinking=False)).endswith("</think>\n\n")
    assert "Effort: low." in tokenizer.render(MESSAGES, Variant(thinking=True, reasoning_effort="low"))
    own = Variant(request={"chat_template_kwargs": {"bos_token": "[mine]"}})
    assert tokenizer.render(MESSAGES, own).startswith("[mine]")


def test_a_copy_counts_the_same_without_the_folder(tmp_path):
    path = saved_tokenizer(tmp_path, thinking=True)
    tokenizer = Tokenizer.load(path)
    path.rename(tmp_path / "gone")
    copy = Tokenizer.loads(tokenizer.dumps())
    assert copy.facts == tokenizer.facts
    assert copy.count(MESSAGES, Variant(thinking=False)) == tokenizer.count(MESSAGES, Variant(thinking=False))


def test_hashes_tell_the_vocabulary_from_the_template(tmp_path):
    plain, thinking, other = (
        Tokenizer.load(saved_tokenizer(tmp_path, *how)).facts
        for how in [("bpe",), ("bpe", True), ("unigram",)]
    )
    assert plain.sha256 == thinking.sha256 != other.sha256
    assert plain.template_sha256 == other.template_sha256 != thinking.template_sha256


def test_truncation_saved_with_a_tokenizer_is_ignored(tmp_path):
    path = saved_tokenizer(tmp_path)
    whole = counter(path)({"messages": MESSAGES})
    saved = json.loads((path / "tokenizer.json").read_bytes())
    saved["truncation"] = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
    (path / "tokenizer.json").write_text(json.dumps(saved))
    assert Tokenizer.load(path / "tokenizer.json").count(MESSAGES, Variant()) == whole > 8


def test_a_template_that_reads_only_parts_is_given_parts(tmp_path):
    template = PLAIN.replace(
        "{{ message.content }}", "{% for part in message.content %}{{ part.text }}{% endfor %}"
    )
    in_parts = Tokenizer.load(saved_tokenizer(tmp_path / "parts", template=template))
    assert in_parts.count(MESSAGES, Variant()) == counter(saved_tokenizer(tmp_path))({"messages": MESSAGES})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", "{", "cannot be loaded"),
        ("tokenizer_config.json", "{}", "has no chat template"),
        ("chat_template.jinja", "{{ raise_exception('No system role') }}", "template fails: No system role"),
        ("chat_template.jinja", "{% for %}", "template fails"),
        ("chat_template.jinja", "Hello", "leaves out the user's message"),
    ],
)
def test_a_broken_folder_is_explained(tmp_path, name, content, cause):
    path = saved_tokenizer(tmp_path)
    (path / name).write_text(content)
    with pytest.raises(InputError, match=f"{path.name}: .*{cause}"):
        Tokenizer.load(path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing", "no such folder"), ("model.gguf", "is a file"), (".", "holds no tokenizer")],
)
def test_what_is_not_a_tokenizer_is_explained(tmp_path, name, cause):
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    with pytest.raises(InputError, match=f"{cause}.*tokenizer.json"):
        Tokenizer.load(tmp_path / name)


def test_loading_is_quiet_and_nothing_heavy_is_imported_before_it(tmp_path):
    script = f"""if True:
        import sys
        from pytest_shiftedx.endpoint.tokenizer import Tokenizer
        from pytest_shiftedx.lanes import boundary, context
        [case.hash for case in context.LANE.cases(context.ContextSettings(grids=[dict(lengths=[260096])]), 1)]
        assert not {{"transformers", "tokenizers", "numpy", "jinja2", "httpcore"}} & set(sys.modules)
        Tokenizer.load({str(saved_tokenizer(tmp_path))!r})
        assert "torch" not in sys.modules
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
