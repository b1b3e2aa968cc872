"""Every secret here is made up at run time, so that the repository holds none."""

import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest

from pytest_shiftedx.publish import release_scan
from pytest_shiftedx.publish.leaks import find_leaks


def made_up(length):
    return ("Zq7vK2mX9p" * 10)[:length]


def path(*parts, separator="/"):
    return separator.join(parts)


def url(host):
    return f"http://{host}/v1"


TOKEN = f"hf_{made_up(34)}"
LEAKS = {
    "a Hugging Face token": [TOKEN, f"api_org_{made_up(34)}"],
    "an API key": [
        f"sk-{made_up(48)}",
        f"sk-proj-a_b-{made_up(70)}",
        f"sk-ant-api03-{made_up(90)}",
        f"gsk_{made_up(52)}",
    ],
    "a GitHub token": [f"ghp_{made_up(36)}", f"github_pat_{made_up(82)}"],
    "a GitLab token": [f"glpat-{made_up(20)}"],
    "an AWS access key": [f"AKIA{made_up(16).upper()}"],
    "a Google API key": [f"AIza{made_up(35)}"],
    "a Slack token": [f"xoxb-{made_up(40)}"],
    "a package registry token": [f"pypi-AgE{made_up(90)}", f"npm_{made_up(36)}"],
    "a Stripe key": [f"sk_live_{made_up(24)}"],
    "a JSON Web Token": [f"eyJ{made_up(30)}.eyJ{made_up(40)}.{made_up(40)}"],
    "a bearer token": [f"Authorization: Bearer {made_up(20)}"],
    "a basic-auth header": [f"Authorization: Basic {made_up(20)}"],
    "a key or password": [json.dumps({"api_key": made_up(24)}), f"MY_TOKEN={made_up(32)}"],
    "a URL with a password": [url(f"ann:{made_up(8)}@example.org")],
    "a private key": [
        f"-----BEGIN {kind}PRIVATE KEY-----" for kind in ("", "RSA ", "OPENSSH ", "SSH2 ENCRYPTED ")
    ],
    "a user-specific path": [
        path("", "Users", "ann", "models"),
        path("", "home", "ann"),
        path("", "home", "\u00e9lise"),
        path("", "root", ".cache"),
        path("", "mnt", "c", "Users", "ann"),
        path("file:", "", "", "home", "ann"),
        path("-I", "home", "ann"),
        path("C:", "Users", "ann", separator="\\"),
        path("d:", "users", "Ann Lee"),
    ],
    "a loopback URL": [
        *map(
            url,
            ["localhost", "LocalHost", "app.localhost", "127.0.0.1", "127.8.0.1:1", "[::1]:80", "0.0.0.0:80"],
        ),
        "localhost:" + "11434",
    ],
}
SPELLINGS = {
    "plain": str.encode,
    "json": lambda text: json.dumps(f"first\n{text}").encode(),
    "json in json": lambda text: json.dumps(json.dumps(text).replace("/", "\\/")).encode(),
    "unicode escapes": lambda text: text.replace("/", "\\u002F").replace("_", "\\u005f").encode(),
    "percent": lambda text: f"?next={quote(text, safe='')}".encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-32": lambda text: text.encode("utf-32-be"),
    "binary": lambda text: b"\xff\x00A\x00" + text.encode() + b"\x00\x9c",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_kind_of_leak_is_found_however_it_is_written(spelling):
    missed = [
        leak
        for what, leaks in LEAKS.items()
        for leak in leaks
        if (0, what) not in find_leaks(SPELLINGS[spelling](leak))
    ]
    assert missed == []


@pytest.mark.parametrize(
    "text",
    [
        '{"hf_repo": "owner/model", "hf_revision": "0123456789abcdef0123456789abcdef01234567"}',
        '{"api_key_env": "SHIFTEDX_API_KEY_2026", "max_tokens": 4096, "bos_token": "<s>"}',
        f"task-{made_up(30)} risk-free-rate-of-return-2026",
        "Authorization: Bearer $TOKEN, Bearer YOUR_API_KEY_GOES_HERE, a bearer responsibilities",
        "-----BEGIN PUBLIC KEY-----",
        "https://example.org/home/news https://example.org:8/api/users/ann docs/home/index.md ./root/file",
        "/home/<user>/models /home/$USER /Users/Shared/models C:\\Users\\Public ~/models /usr/local/bin",
        "https://localhost.example.org http://127.0.0.1.example.org http://10.0.0.5:8080 version 127.0.0.1",
    ],
)
def test_what_only_looks_like_a_leak_passes(text):
    assert find_leaks(text.encode()) == set()


@pytest.fixture
def scan(bench, folder):
    root = folder / "public"
    root.mkdir()
    (root / "README.md").write_text("Nothing to hide.\n")

    def scan(files=()):
        for name, data in dict(files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data)
        status, output = bench("validate-release", "--root", "public")
        assert made_up(10) not in output
        return status, output

    return scan


def test_a_clean_tree_passes_and_a_leak_is_given_by_file_and_line(scan):
    assert scan() == (0, "1 file scanned: nothing found\n")
    status, output = scan({"deep/.env": f"a\r\n\r\nb {TOKEN} {TOKEN}\r\n{TOKEN}".encode()})
    assert status == 1
    assert output.splitlines()[:-1] == [f"deep/.env:{line}: a Hugging Face token" for line in (3, 4)]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_wide_text_keeps_its_line_numbers(scan, encoding):
    assert scan({"a": f"a longer line\n\nb\n{TOKEN}\n".encode(encoding)})[1].startswith("a:4: a Hugging Face")


def zipped(data, name="inner.txt"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


def tarred(data):
    buffer, entry = io.BytesIO(), tarfile.TarInfo("inner")
    entry.size = len(data)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, zipped, lambda data: tarred(zipped(data))]
)
def test_archives_are_read_whatever_their_name(scan, pack):
    assert scan({"bundle": pack(b"clean\n" * 50)})[0] == 0
    status, output = scan({"bundle": pack(b"clean\n" * 50 + TOKEN.encode())})
    assert status == 1
    assert ":51: a Hugging Face token" in output


def nested(depth):
    return gzip.compress(nested(depth - 1)) if depth else b"clean"


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (gzip.compress(bytes(range(256)))[:-20], "damaged"),
        (zipped(b"clean")[:-30], "damaged"),
        (zipped(b"clean").replace(b"\x14\x00\x00\x00\x08", b"\x14\x00\x01\x00\x08"), "encrypted"),
        (b"\x28\xb5\x2f\xfd....", "Zstandard"),
        (nested(6), "nested"),
        (gzip.compress(bytes(1 << 20)), "unpacks to too much"),
    ],
    ids=range(6),
)
def test_what_cannot_be_unpacked_does_not_pass(scan, monkeypatch, data, why):
    monkeypatch.setattr(release_scan, "UNPACKED_BYTES", 1 << 16)
    status, output = scan({"bundle": data})
    assert status == 1
    assert output.startswith("bundle: could not be read")
    assert why in output


def test_a_leak_across_two_blocks_is_found_once_on_its_line(scan, monkeypatch):
    monkeypatch.setattr(release_scan, "BLOCK_BYTES", 10_000)
    files = {
        f"{lines}.txt": b"\n" * lines + TOKEN.encode() + b"\n" * 15_000 for lines in range(10_480, 10_520, 5)
    }
    found = scan(files)[1].splitlines()[:-1]
    assert found == [f"{name}:{int(name[:5]) + 1}: a Hugging Face token" for name in files]


def test_names_are_scanned_and_not_given_away(scan):
    status, output = scan({f"{TOKEN}/a\x1b[2J.txt": url("localhost").encode(), "b.zip": zipped(TOKEN, TOKEN)})
    assert status == 1
    assert "[hidden name]: a Hugging Face token in its name" in output
    assert "[hidden name]/a\\x1b[2J.txt:1: a loopback URL" in output


def test_links_pass_only_if_their_target_is_scanned(scan, folder):
    (folder / "public/inside").symlink_to("README.md")
    (folder / "public/circle").symlink_to(".")
    assert scan()[0] == 0
    (folder / "raw.txt").write_text("clean")
    for name, target in [("outside", "../raw.txt"), ("dangling", "gone"), ("itself", "itself")]:
        (folder / "public" / name).symlink_to(target)
        assert f"{name}: could not be read: the link leads" in scan()[1]


def test_a_pipe_or_a_forbidden_file_or_folder_does_not_pass(scan, folder, monkeypatch):
    def forbid(method):
        allowed = getattr(Path, method)

        def guarded(self, *args, **kwargs):
            if self.name.startswith("locked"):
                raise PermissionError(13, "Permission denied")
            return allowed(self, *args, **kwargs)

        monkeypatch.setattr(Path, method, guarded)

    # File modes do not bind the superuser, as whom tests often run.
    scan({"locked.txt": b"", "locked/a.txt": b""})
    os.mkfifo(folder / "public/pipe")
    forbid("open")
    forbid("iterdir")
    status, output = scan()
    assert status == 1
    assert [line.partition(": could not be read")[0] for line in output.splitlines()[:-1]] == [
        "locked",
        "locked.txt",
        "pipe",
    ]


def test_git_history_is_said_to_be_left_out(scan):
    status, output = scan({".git/config": TOKEN.encode()})
    assert (status, output.splitlines()[0]) == (0, "note: the Git history in .git was not scanned")


def test_a_missing_or_empty_root_is_bad_usage(bench, folder):
    (folder / "empty").mkdir()
    assert [bench("validate-release", "--root", root)[0] for root in ("gone", "empty")] == [4, 4]
