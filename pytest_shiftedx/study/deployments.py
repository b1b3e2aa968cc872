"""Turns what the user typed into deployments. Every mistake is found here, before any model loads."""

import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import AliasChoices, Field

from pytest_shiftedx.endpoint.http.client import Client, Key
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.entries import Filled, Text, column_key, is_table, read_objects
from pytest_shiftedx.records.files import from_home, read_text, validate
from pytest_shiftedx.records.manifest import read_declarations
from pytest_shiftedx.records.study import Deployment, WeightsFile
from pytest_shiftedx.records.table import read_table
from pytest_shiftedx.records.variants import VariantSet
from pytest_shiftedx.run.manifest import short_name
from pytest_shiftedx.study import gguf_files
from pytest_shiftedx.study.server_settings import CACHES, SLOTS, WINDOW, ServerSettings

MOST_DEPLOYMENTS = 64
# The window that each worker gets from llama-server, unless its settings ask for another.
DEFAULT_WINDOW = 16384
_LABELLED = re.compile(r"([^=/\\:]+)=(.+)", re.DOTALL)


class DeploymentEntry(Record):
    """One deployment of a --deployments file."""

    label: Filled = Field(validation_alias=AliasChoices("label", "name"))
    model: Filled = Field(validation_alias=AliasChoices("model", "what", "url"))
    """A .gguf file, a model for `serve`, a URL or URL#MODEL. A path starts from this file's folder."""
    server_args: Text = ""
    """Further arguments for its server."""
    serve: Text = ""
    declare: dict[str, Text] = {}


@dataclass
class DeploymentReader:
    serve: str | None
    server_args: str
    workers: int
    model: str | None
    """The id to ask a server for, where a URL does not say."""
    declared: Mapping[Any, str]
    key: Key
    context: int = 0
    """The window that the user needs."""
    notes: list[str] = field(default_factory=list)
    _headers: dict[str, gguf_files.Header] = field(default_factory=dict)
    _labelled: dict[str, str] = field(default_factory=dict)
    """What each label so far stands for."""
    _first_typed: Path | None = None

    def typed(self, text: str) -> Deployment | None:
        """Read [LABEL=]WHAT. Return None for a GGUF file that is no model, as a glob may bring."""
        labelled = None if from_home(text).exists() else _LABELLED.fullmatch(text)
        label, what = (labelled[1], labelled[2]) if labelled else (None, text)
        self._first_typed = self._first_typed or from_home(what)
        return self._read(label, what, from_home(what), self.serve, self.server_args, {})

    def listed(self, path: Path) -> list[Deployment]:
        found = []
        for place, entry in _entries(path):
            try:
                declared = read_declarations([f"{key}={value}" for key, value in entry.declare.items()])
                arguments = f"{self.server_args} {entry.server_args}".strip()
                file = path.parent / from_home(entry.model)
                found.append(
                    self._read(entry.label, entry.model, file, entry.serve or self.serve, arguments, declared)
                )
            except (InputError, ValueError) as error:
                raise InputError(f"{path}, {place}: {error}") from None
        return list(filter(None, found))

    def _read(
        self,
        label: str | None,
        what: str,
        path: Path,
        serve: str | None,
        arguments: str,
        declared: dict[str, str],
    ) -> Deployment | None:
        fields: dict[str, Any]
        if re.match(r"https?://", what, re.IGNORECASE):
            url, _, model = what.partition("#")
            Client(url).close()  # refuses a URL that cannot be right
            names = [short_name(unquote(model)) if model else urlsplit(url).netloc]
            fields = {"url": url, "model": unquote(model) or self.model}
            facts = {}
        else:
            is_gguf = gguf_files.is_gguf(path)
            if not (path.exists() if is_gguf else serve):
                unserved = "is no .gguf file or http:// URL; say how to serve it with --serve"
                raise InputError(f"{what}: {'no such file' if is_gguf else unserved}")
            paths = gguf_files.parts_of(path.absolute()) if is_gguf else _weights_in(path.absolute())
            header = gguf_files.read_header(paths[0]) if is_gguf else None
            is_companion = (
                is_gguf and not label and gguf_files.is_companion(path, header, self._first_typed or path)
            )
            if is_companion or (header and not header.is_model):
                self.notes.append(f"{path.name} is no model, and is left out.")
                return None
            source = str(paths[0] if is_gguf else path.absolute()) if path.exists() else what
            command = self.key.in_command(self._command(source, serve, arguments, header))
            names = _names_of(path, header) if is_gguf else [short_name(what)]
            files = [
                WeightsFile(path=each, size=each.stat().st_size, modified_ns=each.stat().st_mtime_ns)
                for each in paths
            ]
            server = ServerSettings(_words(command, "--serve"), is_llama="llama-server" in command)
            inherited = self.inherited(command)
            fields = {"command": command, "files": files, "model": self.model, "inherited": inherited}
            typed = ServerSettings(_words(arguments, "the server's arguments"), is_llama=True)
            fields["may_split"] = not (serve or typed.value(SLOTS))
            facts = server.facts()
            if header:
                named = gguf_files.quant_in_name(path)
                quant = named[0] + named[1].upper() if named else header.quant
                told = {"quant": quant, "model": header.base_model}
                facts |= {key: value for key, value in told.items() if value}
                self._headers[command] = header
        if label and label != as_label(label):
            raise InputError(f"the label {label!r} names a folder: use up to 64 letters, digits and . _ + -")
        source = fields.get("command") or what
        label = label or self._free_label(names, source)
        self._labelled.setdefault(label.casefold(), source)
        return Deployment(label=label, declared=facts | dict(self.declared) | declared, **fields)

    def _free_label(self, names: Sequence[str], source: str) -> str:
        numbered = (f"{as_label(names[0])[:60]}-{number}" for number in count(2))
        labels = chain(map(as_label, names), numbered)
        return next(each for each in labels if self._labelled.get(each.casefold(), source) == source)

    def _command(
        self, model: str, serve: str | None, arguments: str, header: gguf_files.Header | None
    ) -> str:
        words = _words(arguments, "the server's arguments cannot be read")
        if serve:
            if "{port}" not in serve:
                raise InputError("--serve: the command must hold {port}, and {model} where the model goes")
            # The name is quoted here, so quotes that the user put around the gap must go.
            command = re.sub(r"""(["']?)\{model\}\1""", lambda _: shlex.quote(model), serve)
            return f"{command} {shlex.join(words)}".strip()
        if not shutil.which("llama-server"):
            raise InputError(
                "llama-server is not on PATH: install llama.cpp, or name another server with --serve"
            )
        asked, trained = ServerSettings(list(words), is_llama=True), header and header.trained_window
        slots, window = asked.value(SLOTS), asked.value(WINDOW)
        # llama-server divides its window among its slots. Whoever sets both has allowed for that.
        if not (slots and window):
            slots = slots or str(self.workers)
            window = str(trained or 0) if window == "0" else window
            wanted = max(DEFAULT_WINDOW, self.context)
            window = window or str(min(trained or wanted, wanted))
            if window.isdecimal() and slots.isdecimal():
                window = str(int(window) * int(slots))
        # Older builds read no config.ini, so what is recorded of the cache is also passed.
        for names, value in [
            (SLOTS, slots),
            (WINDOW, window),
            *((each, asked.value(each)) for each in CACHES),
        ]:
            if value and (place := asked.place_of(names)) is not None:
                words[place] = words[place].removesuffix(asked.typed(names) or "") + value
            elif value:
                words += [f"-{names[0]}", value]
        return (
            f"{shlex.join(['llama-server', '-m', model, '--jinja', *words])} --host 127.0.0.1 --port {{port}}"
        )

    def inherited(self, command: str) -> dict[str, str]:
        found = ServerSettings([], is_llama="llama-server" in command).inherited()
        return {name: self.key.redact(value) for name, value in found.items()}

    def is_unreadable(self, deployment: Deployment) -> bool:
        return str(deployment.command).startswith("llama-server ") and deployment.command not in self._headers

    def align_names(self, baseline: Deployment, candidates: Sequence[Deployment]) -> None:
        """Those who make quants name one model in many ways, so the same shape counts as the same model."""
        first = self._headers.get(baseline.command or "")
        for each in candidates:
            header = self._headers.get(each.command or "")
            is_renamed = (
                first and header and first.shape == header.shape and first.base_model != header.base_model
            )
            if is_renamed and first and header and each.declared.get("model") == header.base_model:
                each.declared.pop("model", None)
                self.notes.append(
                    f"{each.label} calls its model {header.base_model}, and {baseline.label} "
                    f"{first.base_model}. They have one shape, but may not be one model."
                )


def as_variants(server: Deployment, variants: VariantSet) -> list[Deployment]:
    """Return a deployment for each variant of one server, with the parent first."""
    ordered = sorted(variants.variants, key=lambda variant: variant.name != variants.parent)
    return [
        server.model_copy(
            deep=True, update={"label": each.name, "variant": VariantSet(name=variants.name, variants=[each])}
        )
        for each in ordered
    ]


def distinct(deployments: Sequence[Deployment]) -> list[Deployment]:
    """Drop a deployment that is named again, as by a glob. Refuse two that differ under one label."""
    kept: dict[str, Deployment] = {}
    for each in deployments:
        first = kept.setdefault(each.label.casefold(), each)
        if first != each:
            raise InputError(f"two deployments are labelled {each.label}: name them, as in LABEL=WHAT")
    unique: list[Deployment] = []
    for each in kept.values():
        if all(_identity(each) != _identity(other) for other in unique):
            unique.append(each)
    if len(unique) > MOST_DEPLOYMENTS:
        raise InputError(
            f"that is {len(unique)} deployments, and one command takes at most {MOST_DEPLOYMENTS}"
        )
    return unique


def _identity(deployment: Deployment) -> Deployment:
    """Return the deployment without its label, and with one spelling of its URL."""
    url = deployment.url
    if url:
        with closing(Client(url)) as client:
            url = client.url
    return deployment.model_copy(update={"label": "", "url": url})


def _entries(path: Path) -> list[tuple[str, DeploymentEntry]]:
    text = read_text(path)
    if is_table(path, text):
        table = read_table(
            path, lambda names: bool({"label", "name"} & set(map(column_key, names))), "a label"
        )
        rows = [
            (
                f"line {line}",
                {name: cell.strip() for name, cell in zip(table.columns, cells, strict=True) if cell.strip()},
            )
            for line, cells in table.rows
        ]
    else:
        rows = list(read_objects(path, text, wrappers=["deployments"]))
    if not rows:
        raise InputError(f"{path}: holds no deployments")
    entries = []
    for place, row in rows:
        if isinstance(row, dict):
            row = {column_key(key): value for key, value in row.items()}
            if isinstance(words := row.get("server_args"), list):
                row["server_args"] = shlex.join(map(str, words))
        entries.append((place, validate(DeploymentEntry, row, f"{path}, {place}")))
    return entries


def _weights_in(path: Path) -> list[Path]:
    return [path] if path.is_file() else sorted(path.glob("*.safetensors"))


def _names_of(path: Path, header: gguf_files.Header | None) -> list[str]:
    """Return what a file may be called, the shortest first. A blob's own name says nothing."""
    stem = gguf_files.stem(path)
    quant = "".join(gguf_files.quant_in_name(path) or ())
    if not quant and header and header.quant and re.search(rf"(?i)([0-9a-f]{{40}}|{header.quant})$", stem):
        quant = header.quant
    return [quant or stem, stem, f"{path.absolute().parent.name}-{stem}"]


def as_label(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.+-]+", "-", name).strip("_.+-")[:64] or "model"


def _words(command: str, complaint: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise InputError(f"{complaint}: {error}") from None
