"""YAML 1.2 as plain data that remembers its lines.

It is built from the parser's events, so that a limit stops the reading as soon as it is passed, and no tag can name
a Python class.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from anfray.api.errors import Refusal
from anfray.pipeline.files import TextFile
from anfray.pipeline.problems import PipelineError, Place

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000  # With every alias expanded.

Keys = tuple[str | int, ...]

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
# YAML 1.2's core schema, and Python's underscores between digits.
_SCALARS: tuple[tuple[str, Callable[[str], object]], ...] = (
    (r"|~|null|Null|NULL", lambda _: None),
    (r"true|True|TRUE|false|False|FALSE", lambda text: text[0] in "tT"),
    (rf"[-+]?{_DIGITS}", int),
    (r"0o[0-7]+|0x[0-9a-fA-F]+", lambda text: int(text, 0)),
    (rf"[-+]?(\.{_DIGITS}|{_DIGITS}(\.({_DIGITS})?)?)([eE][-+]?[0-9]+)?", float),
    (r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", lambda text: float(text.replace(".", ""))),
)
_MISTYPED_NUMBER = re.compile(r"[-+\N{MINUS SIGN}\N{EN DASH}]?\d[\d.,'\s]*([eE][-+\N{MINUS SIGN}]?\d+)?")
_IP_ADDRESS = re.compile(r"\.".join([r"(1?[1-9]?[0-9]|10[0-9]|2[0-4][0-9]|25[0-5])"] * 4))


@dataclass
class Document:
    data: Any
    places: dict[Keys, Place]

    def place(self, *keys: str | int) -> Place:
        """Where the value at `keys` was written or, failing that, the nearest one around it."""
        return next(self.places[keys[:end]] for end in range(len(keys), -1, -1) if keys[:end] in self.places)

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Lay a refusal that is raised inside at the line of `keys`."""
        try:
            yield
        except Refusal as refusal:
            raise PipelineError(refusal.problem, refusal.advice, self.place(*keys)) from None


def parse_yaml(text: TextFile) -> Document:
    try:
        return _Builder(text).document()
    except MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except ReaderError as error:
        place = text.place(str(text).count("\n", 0, error.position) + 1)
        raise PipelineError(f"YAML forbids the character U+{error.character:04X}", "deleting it.", place) from None
    except AssertionError as error:  # How the parser refuses a %YAML directive of an unknown version.
        raise PipelineError(f"invalid YAML: {error}", "removing the %YAML line.", text.place(1)) from None


def _syntax_error(error: MarkedYAMLError, text: TextFile) -> PipelineError:
    # A bracket or quote that was never closed is noticed far below the mistake.
    unclosed = error.context_mark is not None and re.search("flow (seq|map)|quoted scalar|simple key", error.context)
    place = text.place((error.context_mark if unclosed else error.problem_mark).line + 1)
    if re.match(r" *[^\S ]", place.text):
        advice = "indenting with plain spaces: YAML takes no tabs or other blanks there."
    elif "\N{NO-BREAK SPACE}" in "".join(text.lines[: place.line][-2:]):
        advice = "a plain space for the no-break one that is on this line or the one above."
    elif place.text.startswith("```"):
        advice = "deleting the Markdown fences."
    elif "${" in place.text:
        advice = 'quotes around a path with a variable: {file: "${DATA}/a.npy"}.'
    elif "escape" in error.problem:
        advice = "/ between folders, or single quotes."
    elif unclosed:
        advice = "checking this line's brackets and quotes, and that each key has a colon and a space after it."
    else:
        advice = "lining it up with its neighbours, and a space after each colon, here and on the line above."
    return PipelineError(f"invalid YAML: {error.problem}", advice, place)


def _scalar(event: events.ScalarEvent) -> object:
    text: str = event.value
    if event.style:  # Quoted, or a block.
        return text
    for pattern, convert in _SCALARS:
        if re.fullmatch(pattern, text):
            try:
                return convert(text)
            except ValueError:
                raise Refusal("this number has too many digits", "a shorter one.") from None
    if _MISTYPED_NUMBER.fullmatch(text) and not _IP_ADDRESS.fullmatch(text):
        raise Refusal(
            f"{text!r} looks like a number, but is none in YAML", "the form -1234.5, or quotes if it is text."
        )
    return text


def _nested(value: Any, depth: int) -> Iterator[int]:
    """The depth of `value` and of each value inside it."""
    yield depth
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _nested(item, depth + 1)


class _Builder:
    def __init__(self, text: TextFile) -> None:
        self._text = text
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(str(text))
        self._places: dict[Keys, Place] = {(): text.place(1)}
        self._anchors: dict[str, Any] = {}
        self._count = 0

    def document(self) -> Document:
        data = None
        for event in self._events:
            if isinstance(event, events.NodeEvent) and (value := self._value(event, ())) is not None:
                if data is not None:
                    raise PipelineError("a second YAML document", "one pipeline in each file.", self._place(event))
                data = value
        return Document(data, self._places)

    def _place(self, event: Any) -> Place:
        return self._text.place(event.start_mark.line + 1)

    def _value(self, event: Any, keys: Keys) -> Any:
        self._places.setdefault(keys, self._place(event))
        try:
            if isinstance(event, events.AliasEvent):
                return self._alias(event.anchor, len(keys))
            self._spend(len(keys))
            if event.tag is not None:
                raise Refusal("pipelines take no YAML tags", "removing the tag, or quotes if the ! is text.")
            if isinstance(event, events.ScalarEvent):
                value = _scalar(event)
            elif isinstance(event, events.SequenceStartEvent):
                value = [self._value(item, (*keys, i)) for i, item in enumerate(self._items())]
            else:
                value = self._mapping(keys)
        except Refusal as refusal:
            raise PipelineError(refusal.problem, refusal.advice, self._place(event)) from None
        if event.anchor is not None:
            self._anchors[event.anchor] = value
        return value

    def _items(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield event

    def _mapping(self, keys: Keys) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._items():
            place = self._place(event)
            if not isinstance(event, events.ScalarEvent):
                raise PipelineError("a key must be a plain name", "quotes around text that has brackets.", place)
            key = event.value
            if key in mapping:
                problem = f"the key {key!r} is repeated: line {self._places[*keys, key].line} has it too"
                raise PipelineError(problem, "keeping one of the two.", place)
            self._places[*keys, key] = place
            mapping[key] = self._value(next(self._events), (*keys, key))
        merged = mapping.pop("<<", [])
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise PipelineError("<< merges only mappings", "an alias of a mapping.", self._places[*keys, "<<"])
            mapping = source | mapping
        return mapping

    def _alias(self, anchor: str, depth: int) -> Any:
        if anchor not in self._anchors:
            raise Refusal(f"no finished value above has the anchor &{anchor}", "adding it, or quotes if the * is text.")
        for inner_depth in _nested(self._anchors[anchor], depth):
            self._spend(inner_depth)
        return copy.deepcopy(self._anchors[anchor])

    def _spend(self, depth: int) -> None:
        self._count += 1
        if depth > MAX_DEPTH:
            raise Refusal(f"values are nested more than {MAX_DEPTH} deep", "a flatter structure.")
        if self._count > MAX_VALUES:
            raise Refusal(f"more than {MAX_VALUES:,} values, with aliases expanded", "keeping data in input files.")
