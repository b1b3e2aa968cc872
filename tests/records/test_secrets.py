import shlex
import subprocess

import pytest

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.secrets import without_secrets
from pytest_shiftedx.records.study import Deployment


def printed(command, **options):
    return subprocess.run(command, shell=True, capture_output=True, text=True, check=False, **options).stdout


@pytest.mark.parametrize(
    "command",
    [
        "printf '<%s>' --api-key s3cret -c 8",
        "printf '<%s>' --api-key='s3cret; *' --hf-token \"s3cret-2\"",
        "printf '<%s>' --api-key s3cret-one s3cret-two model",
        "printf '<%s>' -hft s3cret -H 'Authorization: Bearer s3cret-too'",
        "API_KEY=s3cret printenv API_KEY",
        "env HF_TOKEN=s3cret sh -c 'echo $HF_TOKEN --api_key s3cret,other'",
        shlex.join(["printf", "<%s>", "--serve", "VLLM_API_KEY='s3cret' run {port}"]),
    ],
)
def test_a_command_does_the_same_without_its_secrets(command):
    hidden = without_secrets(command)
    assert "s3cret" not in hidden and without_secrets(hidden) == hidden
    assert printed(hidden) == printed(command) != ""
    assert printed(hidden, env={}) == ""


@pytest.mark.parametrize(
    "command",
    ["run --api-key $KEY", "run --api-key-file keys --eos-token end", "run --api-key --port 1 # it's"],
)
def test_a_command_without_a_secret_stays_as_it_is(command):
    assert without_secrets(command) == command


def test_a_key_that_was_stored_is_hidden_as_it_is_read():
    command = "run --api-key s3cret"
    assert Deployment(label="a", command=command).command == without_secrets(command) != command


def test_a_key_that_cannot_be_moved_is_refused_and_not_shown():
    with pytest.raises(InputError, match="pass it in a variable"):
        without_secrets(r"run --api-key s3\;cret")
