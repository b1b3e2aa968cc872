"""Reads what --shiftedx-cases names: a file or a folder, of cases with keys, of logs, or of both."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records import case_files
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.case_files import SHARED, Columns, Fields, PlacedCase
from pytest_shiftedx.records.containers import LARGE_BYTES, Damaged, Stream, files_at, is_drawn, streams_of
from pytest_shiftedx.records.custom_cases import MAX_CASES, CustomCase, Match
from pytest_shiftedx.records.entries import Placed
from pytest_shiftedx.records.logs.formats import UNREAD, Transcript, transcripts_of
from pytest_shiftedx.records.logs.messages import is_message
from pytest_shiftedx.records.logs.sample import SAMPLE_TURNS, Log
from pytest_shiftedx.records.table import refuse_more_than
from pytest_shiftedx.records.traffic import PROSE, LoggedConversation
from pytest_shiftedx.text import listed, printable

# Of a larger log, an even share is read.
MOST_READ_BYTES, MOST_READ_MESSAGES = 256 << 20, 400_000
# A large log gives about so many bytes of its examples as cases with keys.
EXAMPLE_BYTES = 4 << 20
NO_THINKING = "its requests turn thinking off, which --thinking off does for a replay"
MOST_FOR_DRIFT, MOST_TURNS = 2000, 1000


@dataclass(frozen=True)
class CaseFile:
    """The cases of a file or a folder, and how it was read."""

    path: Path
    cases: list[CustomCase]
    """Those without a key serve the drift lane. They are replayed as part of the log."""
    columns: Columns
    """For each field that the file has, the column that holds it, or the several that hold the choices."""
    unused: list[str]
    log: Log
    notes: list[str]
    logged: list[LoggedConversation] = field(default_factory=list)
    """The sample of the log that is replayed."""

    def sampled(self, earlier: Sequence[LoggedConversation], more: int = 0) -> Self:
        size = max(_turns_in(earlier) + more, SAMPLE_TURNS)
        return replace(self, logged=self.log.sample(earlier, size))

    @property
    def keyed(self) -> list[CustomCase]:
        return [case for case in self.cases if case.accepted]

    @property
    def undrawn(self) -> int:
        return self.log.turns - _turns_in(self.logged)

    @property
    def has_more_to_judge(self) -> bool:
        """Whether a test that the sample leaves undecided may draw more of the log."""
        families = [turn.family for each in self.logged for turn in each.turns]
        return len(families) < MOST_TURNS and len(families) - families.count(PROSE) < self.log.gradable()[0]

    @property
    def window(self) -> int:
        """The window that the sample needs. A power of two, so that a log which grows seldom changes it."""
        needs = (
            each.characters(turn) // 3 + turn.reply_tokens for each in self.logged for turn in each.turns[-1:]
        )
        return 1 << (max(needs, default=1) - 1).bit_length()

    @property
    def description(self) -> str:
        used = [
            field if names == [field] else f"{field}={','.join(names)}"
            for field, names in self.columns.items()
        ]
        parts = [_counted(len(self.keyed), "case")] if self.keyed else []
        parts += [f"columns {', '.join(used)}"] if used else []
        parts += [f"match {listed(case.graded_as for case in self.keyed)}"] if self.keyed else []
        if log := self.log.turns:
            drawn = f", of which {_turns_in(self.logged):,} are drawn" if self.undrawn else ""
            conversations = _counted(len(self.log.conversations), "conversation")
            parts.append(f"{_counted(log, 'turn')} with no key to replay, in {conversations}{drawn}")
        if tools := self.log.derived_tools:
            parts.append(
                f"it has no definitions of these tools, so they are derived from its calls: {listed(tools)}"
            )
        parts += [f"not used: {listed(self.unused)}"] if self.unused else []
        return printable(f"{self.path.name}: {'; '.join([*parts, *self.notes])}")


def read_case_file(path: Path, match: Match | None = None, named: Mapping[str, str] = {}) -> CaseFile:
    """Read the cases. `match` is for rows that give none, and `named` has the columns that the user named."""
    files, others = files_at(path)
    reader = _Reader(match, named, files)
    for file in files:
        reader.read(file)
    notes = [
        f"{count:,} left out, since {cause} ({reader.places[cause]})"
        for cause, count in reader.left_out.items()
    ]
    if not (reader.cases or reader.log.turns):
        raise InputError(printable(f"{path}: holds no cases" + "".join(f"; {each}" for each in notes[:3])))
    notes = [*notes[:5], *reader.notes]
    notes += [f"files not read: {listed(each.name for each in others)}"] if others else []
    cases = list(case_files.with_unique_ids(reader.cases))
    for _, has_id, case in reader.unlabelled:
        said = Transcript(case.conversation, case.tools, first=len(case.conversation))
        reader.log.add(said, case.group, case if has_id or case.critical or case.family else None)
    return CaseFile(path, cases, reader.columns, reader.unused, reader.log, notes).sampled([])


class _Reader:
    def __init__(self, match: Match | None, named: Mapping[str, str], files: Sequence[Path]) -> None:
        self._match, self._named = match, named
        self._streams = {file: self._stream_of(file) for file in files}
        self._size = sum(each.size if each else 0 for each in self._streams.values())
        self.cases: list[PlacedCase] = []
        self.columns: Columns = {}
        self.unused: list[str] = []
        self.log, self.notes = Log(), list[str]()
        self.left_out, self.places = Counter[str](), dict[str, str]()
        self.unlabelled: list[PlacedCase] = []
        """The rows in our own layout that have no key."""
        self._records = self._examples = 0
        self._share = self._share_to_read()

    def _stream_of(self, path: Path) -> Stream | None:
        """Return a log's records. A file of cases is read whole, and any fault in it is an error."""
        for stream in streams_of(path):
            try:
                found = [each for record in stream.head[:1] for each in self._transcripts(record)]
            except ValueError:
                found = [Transcript([])]
            if found:
                return stream
        return None

    def _share_to_read(self) -> float:
        """A power of two, so that a log which grows keeps its sample."""
        heads = [each.head for each in self._streams.values() if each][:20]
        text = json.dumps(heads)
        messages = sum(map(len, heads)) + text.count('"role"') + text.count('"from"')
        most = min(MOST_READ_BYTES, MOST_READ_MESSAGES * len(text) / max(messages, 1))
        share = 2.0 ** math.floor(math.log2(most / self._size)) if self._size > most else 1
        self.notes += [f"one in {1 / share:,.0f} of its records was read"] if share < 1 else []
        return share

    def read(self, path: Path) -> None:
        stream = self._streams[path]
        records: Iterable[Placed]
        # Files of one record each would all be drawn, or none.
        if stream and len(stream.head) == 1 and self._share < 1 and stream.size < LARGE_BYTES:
            self._records += 1
            records, is_table = stream.read(float(is_drawn(self._records, self._share))), False
        elif stream:
            records, is_table = stream.read(self._share), False
        else:
            records, is_table = case_files.records_of(path, self._named, self.notes)
        rows = refuse_more_than(MAX_CASES, self._rows(path, records, bool(stream)), path)
        if rows:
            read = case_files.read_rows(path, rows, self._match, self._named, is_table)
            self.cases += read.cases
            self.unlabelled += [each for each in read.cases if not each.case.accepted]
            self.columns, self.unused = read.columns | self.columns, [*self.unused, *read.unused]
            self.notes += read.notes

    def _rows(self, path: Path, records: Iterable[Placed], is_log: bool) -> Iterator[Placed]:
        """Take in the records of a log, and yield the others."""
        shared: Fields = {}
        for place, record in _with_bare_messages_joined(records):
            given = (
                {key: each for key, each in record.items() if each != ""} if isinstance(record, dict) else {}
            )
            if given and given.keys() <= set(SHARED) and not self._named.keys() & {"prompt", "messages"}:
                shared = given
                continue
            if given:
                inner = record["item"] if isinstance(record.get("item"), dict) else {}
                record = inner | record | {key: shared[key] for key in shared.keys() - (given | inner).keys()}
            try:
                if isinstance(record, Damaged):
                    raise ValueError(record)
                if transcripts := self._transcripts(record):
                    yield from self._take(f"{path}, {place}", place, record, transcripts)
                elif is_log and not (given and case_files.is_case(record, self._named)):
                    raise ValueError("it is no chat request")
                elif not case_files.is_case(record, self._named) and (name := _unread_format(given)):
                    raise InputError(
                        f"{path}: is {name}, which is not read; record with `shiftedx-bench capture`"
                    )
                else:
                    yield place, record
            except ValueError as error:
                self.left_out[str(error)] += 1
                self.places.setdefault(str(error), f"first at {path.name}, {place}")

    def _transcripts(self, record: Any) -> list[Transcript]:
        """A row in our own layout that has a key, or a last question apart from its history, is no log."""
        is_row = self._named.keys() - {"expected"} or (
            isinstance(record, dict) and case_files.is_own_row(record, self._named)
        )
        found = [] if is_row else transcripts_of(record)
        if found and isinstance(record, dict) and isinstance(prompt := record.get("prompt"), str):
            first = next((each for each in found[0].messages if each["role"] == "user"), {})
            return found if prompt.strip() in str(first.get("content")) else []
        return found

    def _take(self, where: str, place: str, record: Any, transcripts: list[Transcript]) -> Iterator[Placed]:
        first, labels = transcripts[0], record if isinstance(record, dict) else {}
        if not any(each.turns for each in transcripts):
            raise ValueError("it has no turn at which the assistant answers a user")
        if self._named.get("expected", "expected") in labels and case_files.has_key(labels, self._named):
            own = {key: each for key, each in labels.items() if key not in (*SHARED, "request", "response")}
            yield place, own | {"messages": first.messages[: first.turns[-1]], "tools": first.tools}
            return
        if first.is_thinking_off and NO_THINKING not in self.notes:
            self.notes.append(NO_THINKING)
        if first.is_example and first.turns:
            case, is_keyed = self._as_case(where, first, labels)
            if is_keyed:
                first = replace(first, messages=first.messages[: max(first.turns[:-1], default=-1) + 1])
            is_named = case and not is_keyed and (case.critical or case.family or "id" in labels)
            self.log.add(first, case.group if case else None, case if is_named else None)
            return
        # The branches of one chat are one conversation.
        group = (
            f"conversation-{fingerprint([first.messages[:2], labels.get('id')])[:10]}"
            if transcripts[1:]
            else None
        )
        for each in transcripts:
            self.log.add(each, group)

    def _as_case(self, where: str, example: Transcript, labels: Fields) -> tuple[CustomCase | None, bool]:
        """Keep a fine-tuning row as a case. Return that, and whether its last answer is a key."""
        self._examples += 1
        is_small = self._size <= LARGE_BYTES
        if not is_small and not is_drawn(self._examples, EXAMPLE_BYTES / (self._size * self._share)):
            return None, "expected" not in self._named and bool(
                case_files.key_in(example.messages[-1], bool(example.tools))
            )
        case = case_files.example(example.messages, example.tools, labels, self._match, self._named)
        if case and (case.accepted or (is_small and self._examples <= MOST_FOR_DRIFT)):
            if len(self.cases) == MAX_CASES:
                raise InputError(f"{where}: is past the limit of {MAX_CASES:,} entries")
            self.cases.append(PlacedCase(where, "id" in labels and bool(case.accepted), case))
        return case, bool(case and case.accepted)


def _with_bare_messages_joined(records: Iterable[Placed]) -> Iterator[Placed]:
    """A file whose records are messages is one conversation."""
    records = iter(records)
    for place, record in records:
        is_bare = is_message(record) and not case_files.is_case(record, {})
        yield place, [record, *(each for _, each in records)] if is_bare else record
        break
    yield from records


def _unread_format(record: Fields) -> str | None:
    return next((name for name, keys in UNREAD.items() if keys <= record.keys()), None)


def _turns_in(conversations: Iterable[LoggedConversation]) -> int:
    return sum(len(each.turns) for each in conversations)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
