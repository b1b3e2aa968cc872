"""Turns what the user typed into deployments. Every mistake is found here, before any model loads."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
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
from pytest_shiftedx.records.pack import PACK_SUFFIX
from pytest_shiftedx.records.study import Deployment, HubFile, WeightsFile
from pytest_shiftedx.records.table import read_table
from pytest_shiftedx.records.variants import VariantSet
from pytest_shiftedx.run.manifest import short_name
from pytest_shiftedx.study import gguf_files, ollama
from pytest_shiftedx.study.hub import Hub, HubName, head_of, hub_name, path_of
from pytest_shiftedx.study.server_settings import CACHES, SLOTS, WINDOW, ServerSettings

MOST_DEPLOYMENTS = 64
# The window that each worker gets, unless --context or the server's settings ask for another.
DEFAULT_WINDOW = 16384
# The short cases and the long replies need this much, whatever --context is.
LEAST_WINDOW = 4096
UNQUANTISED = ("F32", "BF16", "F16")
_LABELLED = re.compile(r"([^=/\\:]+)=(.+)", re.DOTALL)


class DeploymentEntry(Record):
    """One deployment of a --deployments file."""

    label: Filled = Field(validation_alias=AliasChoices("label", "name"))
    model: Filled = Field(validation_alias=AliasChoices("model", "what", "url"))
    """A .gguf file, a name, a model for `serve`, a URL or URL#MODEL. A path starts from this folder."""
    server_args: Text = ""
    """Further arguments for its server."""
    serve: Text = ""
    declare: dict[str, Text] = {}


@dataclass(frozen=True)
class _Found:
    """A deployment that has no label yet."""

    names: list[str]
    """What it may be called, the shortest first."""
    fields: dict[str, Any]
    facts: dict[str, str] = field(default_factory=dict)


@dataclass
class DeploymentReader:
    serve: str | None
    server_args: str
    workers: int
    model: str | None
    """The id to ask a server for, where a URL does not say."""
    declared: Mapping[Any, str]
    key: Key
    window: int = DEFAULT_WINDOW
    hub: Hub = field(default_factory=Hub)
    notes: list[str] = field(default_factory=list)
    _models: dict[str, str | None] = field(default_factory=dict)
    """What the file that each command serves calls its model."""
    _labelled: dict[str, str] = field(default_factory=dict)
    """What each label so far stands for."""
    _first_typed: Path | None = None

    def typed(self, text: str) -> list[Deployment]:
        """Read [LABEL=]WHAT. A name may stand for several, and a file that a glob brings for none."""
        labelled = None if from_home(text).exists() else _LABELLED.fullmatch(text)
        label, what = (labelled[1], labelled[2]) if labelled else (None, text)
        self._first_typed = self._first_typed or from_home(what)
        return self._read(label, what, from_home(what), self.serve, self.server_args, {})

    def listed(self, path: Path) -> list[Deployment]:
        found = []
        for place, entry in entries_in(path):
            try:
                declared = read_declarations([f"{key}={value}" for key, value in entry.declare.items()])
                arguments = f"{self.server_args} {entry.server_args}".strip()
                file = path.parent / from_home(entry.model)
                found += self._read(
                    entry.label, entry.model, file, entry.serve or self.serve, arguments, declared
                )
            except (InputError, ValueError) as error:
                raise InputError(f"{path}, {place}: {error}") from None
        return found

    def _read(
        self,
        label: str | None,
        what: str,
        path: Path,
        serve: str | None,
        arguments: str,
        declared: dict[str, str],
    ) -> list[Deployment]:
        if label and label != as_label(label):
            raise InputError(f"the label {label!r} names a folder: use up to 64 letters, digits and . _ + -")
        if what.lower().endswith(PACK_SUFFIX):
            raise InputError(f"{what}: a pack can only be the baseline, so name it first")
        name = None if path.exists() else hub_name(what)
        if name and (name.has_host or not serve):
            found = list(self._on_the_hub(name, serve, arguments))
        elif re.match(r"https?://", what, re.IGNORECASE):
            found = [self._at_url(what)]
        elif what.lower().startswith(ollama.PREFIX) and not path.exists():
            found = list(self._on_ollama(what[len(ollama.PREFIX) :]))
        else:
            found = list(self._on_disk(what, path, serve, arguments, is_labelled=bool(label)))
        if label and len(found) > 1:
            raise InputError(f"{what}: names {len(found)} models, and a label can name only one")
        deployments = []
        for each in found:
            source = each.fields.get("command") or each.fields.get("ollama_tag") or what
            own = label or self._free_label(each.names, source)
            self._labelled.setdefault(own.casefold(), source)
            deployments.append(
                Deployment(label=own, declared=each.facts | dict(self.declared) | declared, **each.fields)
            )
        return deployments

    def _at_url(self, what: str) -> _Found:
        url, _, model = what.partition("#")
        Client(url).close()  # refuses a URL that cannot be right
        name = short_name(unquote(model)) if model else urlsplit(url).netloc
        return _Found([name], {"url": url, "model": unquote(model) or self.model})

    def _on_ollama(self, pattern: str) -> Iterator[_Found]:
        url = ollama.ollama_url()
        for tag in ollama.find_tags(pattern, url, self.key.variable):
            fields = {"url": url, "model": ollama.second_name(tag.name), "ollama_tag": tag.name}
            names = [tag.name.removesuffix(":latest").rpartition(":")[2], tag.name]
            facts = {"quant": tag.quant} if tag.quant else {}
            yield _Found(names, fields | {"listed_bytes": tag.size, "window": self.window}, facts)

    def _on_the_hub(self, name: HubName, serve: str | None, arguments: str) -> Iterator[_Found]:
        """The quants of a repository share what we need of a header, so one is fetched for them all."""
        if not serve:
            _require_llama_server()
        models = sorted(self.hub.models(name), key=_precision, reverse=True)
        header = gguf_files.read_header(head_of(models[0][0]))
        shared = header and replace(header, quant=None)
        for parts in models:
            path = path_of(parts[0])
            found = self._served(str(path), path, header if parts is models[0] else shared, serve, arguments)
            own = [*_names_of(path, None)[:2], f"{name.repo.partition('/')[0]}-{gguf_files.stem(path)}"]
            yield _Found(own, found.fields | {"hub": parts}, found.facts)

    def _on_disk(
        self, what: str, path: Path, serve: str | None, arguments: str, is_labelled: bool
    ) -> Iterator[_Found]:
        is_gguf = gguf_files.is_gguf(path)
        if not (path.exists() if is_gguf else serve):
            unserved = (
                "is no .gguf file, OWNER/REPO, ollama:TAG or http:// URL; say how to serve it with --serve"
            )
            raise InputError(f"{what}: {'no such file' if is_gguf else unserved}")
        paths = gguf_files.parts_of(path.absolute()) if is_gguf else _weights_in(path.absolute())
        header = gguf_files.read_header(paths[0]) if is_gguf else None
        is_companion = (
            is_gguf and not is_labelled and gguf_files.is_companion(path, header, self._first_typed or path)
        )
        if is_companion or (header and not header.is_model):
            self.notes.append(f"{path.name} is no model, and is left out.")
            return
        source = str(paths[0] if is_gguf else path.absolute()) if path.exists() else what
        found = self._served(source, path, header, serve, arguments)
        files = {"files": list(map(WeightsFile.at, paths))}
        yield _Found(found.names if is_gguf else [short_name(what)], found.fields | files, found.facts)

    def _served(
        self, source: str, path: Path, header: gguf_files.Header | None, serve: str | None, arguments: str
    ) -> _Found:
        command, window = self._command(source, serve, arguments, header)
        command = self.key.in_command(command)
        fields = {
            "command": command,
            "window": window,
            "model": self.model,
            "inherited": inherited(command, self.key),
        }
        typed = ServerSettings(_words(arguments, "the server's arguments"), is_llama=True)
        facts = ServerSettings(_words(command, "--serve"), is_llama="llama-server" in command).facts()
        if header:
            named = gguf_files.quant_in_name(path)
            told = {
                "quant": named[0] + named[1].upper() if named else header.quant,
                "model": header.base_model,
            }
            facts |= {key: value for key, value in told.items() if value}
            self._models[command] = header.base_model
        rest = {"may_split": not (serve or typed.value(SLOTS)), "shape": header.shape if header else ()}
        return _Found(_names_of(path, header), fields | rest, facts)

    def _free_label(self, names: Sequence[str], source: str) -> str:
        numbered = (f"{as_label(names[0])[:60]}-{number}" for number in count(2))
        labels = chain(map(as_label, names), numbered)
        return next(each for each in labels if self._labelled.get(each.casefold(), source) == source)

    def _command(
        self, model: str, serve: str | None, arguments: str, header: gguf_files.Header | None
    ) -> tuple[str, int | None]:
        """Return the server's command, and each worker's window if we chose it."""
        words = _words(arguments, "the server's arguments cannot be read")
        if serve:
            if "{port}" not in serve:
                raise InputError("--serve: the command must hold {port}, and {model} where the model goes")
            # The name is quoted here, so quotes that the user put around the gap must go.
            command = re.sub(r"""(["']?)\{model\}\1""", lambda _: shlex.quote(model), serve)
            return f"{command} {shlex.join(words)}".strip(), None
        _require_llama_server()
        asked, trained = ServerSettings(list(words), is_llama=True), header and header.trained_window
        slots, window = asked.value(SLOTS), asked.value(WINDOW)
        chosen = None if window else min(trained or self.window, self.window)
        # llama-server divides its window among its slots. Whoever sets both has allowed for that.
        if not (slots and window):
            slots = slots or str(self.workers)
            window = str(trained or 0) if window == "0" else window
            window = window or str(chosen)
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
        served = shlex.join(["llama-server", "-m", model, "--jinja", *words])
        return f"{served} --host 127.0.0.1 --port {{port}}", chosen

    def align_names(self, baseline: Deployment, candidates: Sequence[Deployment]) -> None:
        """Those who make quants name one model in many ways, so the same shape counts as the same model."""
        first = baseline.declared.get("model")
        for each in candidates:
            name = self._models.get(each.command or "")
            if each.shape == baseline.shape and name and name == each.declared.get("model") != first:
                del each.declared["model"]
                self.notes.append(
                    f"{each.label} calls its model {name}, and {baseline.label} {first}. "
                    "They have one shape, but may not be one model."
                )


def inherited(command: str, key: Key) -> dict[str, str]:
    found = ServerSettings([], is_llama="llama-server" in command).inherited()
    return {name: key.redact(value) for name, value in found.items()}


def as_started_today(stored: Deployment, key: Key) -> Deployment:
    """Return a stored deployment with the settings that its server would inherit now."""
    return (
        stored.model_copy(update={"inherited": inherited(stored.command, key)}) if stored.command else stored
    )


def _require_llama_server() -> None:
    if not shutil.which("llama-server"):
        how = "brew install llama.cpp" if sys.platform == "darwin" or shutil.which("brew") else None
        conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
        how = how or (conda and f"{conda} install --channel conda-forge llama.cpp")
        advice = f"get it with `{how}`" if how else "unpack a release of github.com/ggml-org/llama.cpp"
        raise InputError(f"llama-server is not on PATH: {advice}, or name another server with --serve")


def _precision(parts: Sequence[HubFile]) -> tuple[int, int]:
    """BF16 and F16 are as large as each other, but most models were trained in the first."""
    quant = "".join(gguf_files.quant_in_name(Path(parts[0].name)) or ()).upper()
    return UNQUANTISED[::-1].index(quant) if quant in UNQUANTISED else -1, sum(each.size for each in parts)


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


def entries_in(path: Path) -> list[tuple[str, DeploymentEntry]]:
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
