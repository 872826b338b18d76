"""`--set NAME=VALUE`: edits to a pipeline, made before it is validated."""

from __future__ import annotations

import re
from typing import Any

from anfray.api.errors import Refusal
from anfray.pipeline.data.inputs import names_a_data_file
from anfray.pipeline.document import Document, Keys, parse_yaml
from anfray.pipeline.files import TextFile
from anfray.pipeline.model import PipelineModel
from anfray.pipeline.problems import PipelineError, Place, brief, suggest

_RUNTIME_PATHS = ("runtime", "checkpoints"), ("runtime", "metrics_file")


def apply_setting(document: Document, setting: str) -> None:
    place = Place(f"--set {brief(setting)}")
    name, equals, text = (part.strip() for part in setting.partition("="))
    try:
        if not (name and equals and text):
            raise Refusal("expected NAME=VALUE", "--set tol=1e-6, or --set outputs.x=x.npy.")
        keys = _keys(document.data, name)
        if keys[0] == "inputs" and len(keys) == 2 and not text.startswith("{"):
            before = document.data["inputs"][keys[1]]
            if names_a_data_file(text, surely=not isinstance(before, dict)):
                keys = (*keys, "files" if isinstance(before, dict) and "files" in before else "file")
        if keys[0] == "runtime" and document.data.get("runtime") is None:
            assign(document, ("runtime", "ray"), "none", place)  # Setting another key must not start Ray.
        if keys[0] == "outputs" and len(keys) > 1:
            _spell_out_output(document, keys[1])
            keys = (*keys, "file") if len(keys) == 2 and not re.match(r"\{(?!(name|index)\b)", text) else keys
        # A path is taken as it is typed: YAML would find a comment in "run #2.npy".
        is_path = keys[-1] == "file" or (keys in _RUNTIME_PATHS and text != "null")
        is_path |= keys[-1] in ("files", "depends") and not text.startswith("[")
        assign(document, keys, text if is_path else parse_yaml(TextFile("", [text])).data, place)
    except (Refusal, PipelineError) as error:
        raise PipelineError(error.args[0], error.args[1], place) from None


def _spell_out_output(document: Document, name: str | int) -> None:
    """Turn a bare path into {file: PATH}, so that setting either `file` or `device` keeps the other."""
    outputs = document.data.get("outputs")
    if isinstance(outputs, dict) and isinstance(outputs.get(name), str):
        outputs[name] = {"file": outputs[name]}


def _keys(data: dict[str, Any], name: str) -> Keys:
    inputs = list(data["inputs"]) if isinstance(data.get("inputs"), dict) else []
    first, *rest = ["inputs", name] if name in inputs else name.split(".")
    if first in inputs and first not in PipelineModel.model_fields:
        first, rest = "inputs", [first, *rest]
    if first not in PipelineModel.model_fields:
        known = [*PipelineModel.model_fields, *inputs] if rest else inputs
        raise Refusal(f"there is no input or section {first!r}", suggest(first, known, "a key such as outputs.x"))
    # A new input would be used by no stage, so its name can only be a mistake.
    if first == "inputs" and rest and rest[0] not in inputs:
        raise Refusal(f"there is no input {rest[0]!r}", suggest(rest[0], inputs, "adding it to the pipeline"))

    keys: list[str | int] = []
    value: Any = data
    for part in (first, *rest):
        if isinstance(value, list):
            keys.append(index := _index(value, part))
            value = value[index]
        else:
            keys.append(part)
            value = value.get(part) if isinstance(value, dict) else None
    return tuple(keys)


def _index(items: list[Any], part: str) -> int:
    """An item is chosen by its `name`, as stages have, or by its position from 0."""
    known = {str(i): i for i in range(len(items))}
    named = {str(item["name"]): i for i, item in enumerate(items) if isinstance(item, dict) and "name" in item}
    if part not in known | named:
        raise Refusal(f"the list has no item {part!r}", suggest(part, named or known))
    return (known | named)[part]


def assign(document: Document, keys: Keys, value: object, place: Place) -> None:
    """Put `value` at `keys`, making the mappings on the way."""
    holder = document.data
    for depth, key in enumerate(keys[:-1], 1):
        inner = holder[key] if isinstance(key, int) else holder.get(key)
        if not isinstance(inner, list if isinstance(keys[depth], int) else dict):
            holder[key] = {}
            document.places[keys[:depth]] = place
        holder = holder[key]
    holder[keys[-1]] = value
    document.places = {at: old for at, old in document.places.items() if at[: len(keys)] != keys} | {keys: place}
