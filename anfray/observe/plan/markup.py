"""The parts that the page and its graph share. Both are built as element trees, so a user's text is always escaped."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement

from anfray.api.errors import Location
from anfray.api.targets import KINDS, Target
from anfray.observe.plan.listing import NO_LINE, Listing, users_line

_SPARE_HUES = (325, 195, 15, 105, 290)


def add(parent: Element, tag: str, text: str = "", css: str = "", **attributes: object) -> Element:
    """`data_x` is the attribute `data-x`."""
    child = SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    child.text = text
    if css:
        child.set("class", css)
    return child


def numbers(segments: Iterable[int]) -> str:
    """For `data-segments`: pointing at an element lights all that share a segment with it."""
    return " ".join(map(str, sorted(segments)))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Legend:
    """The colour of each device, and the short name and the anchor of each line."""

    def __init__(self, devices: Iterable[Target], listing: Listing) -> None:
        self.devices = sorted(set(devices), key=lambda target: (list(KINDS).index(target.kind), target.index))
        further = [target for target in self.devices if target.index]
        self._hues = {target: target.traits.hue for target in self.devices}
        self._hues |= {target: _SPARE_HUES[i % len(_SPARE_HUES)] for i, target in enumerate(further)}
        self._files = list(dict.fromkeys(excerpt.filename for excerpt in listing.excerpts))

    def colour(self, device: Target | None) -> str:
        return "--hue: 0; --chroma: 0" if device is None else f"--hue: {self._hues[device]}; --chroma: 1"

    def colours(self, devices: Sequence[Target]) -> str:
        """For a line that several devices run: it shades from one to the next."""
        shades = ", ".join(f"oklch(var(--wash-light) var(--wash-chroma) {self._hues[each]})" for each in devices)
        stripes = f"; background: linear-gradient(90deg, {shades})" if len(devices) > 1 else ""
        return self.colour(next(iter(devices), None)) + stripes

    def file(self, filename: str) -> str:
        name = os.path.basename(filename)
        return name if [os.path.basename(each) for each in self._files].count(name) <= 1 else filename

    def line(self, location: Location) -> str:
        frame = users_line(location)
        return frame.function if frame == NO_LINE else f"{self.file(frame.filename)}:{frame.line}"

    def anchor(self, location: Location) -> str:
        frame = users_line(location)
        return f"line-{self._files.index(frame.filename)}-{frame.line}" if frame.filename in self._files else "source"
