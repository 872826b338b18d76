"""The parts that the page and its graph share. Both are built as element trees, so a user's text is always escaped."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Iterable, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from anfray.api.errors import Location
from anfray.api.targets import KINDS, Target
from anfray.observe.plan.listing import NO_LINE, Excerpt, users_line

_SPARE_HUES = (325, 195, 15, 105, 290)


def add(parent: Element, tag: str, text: str = "", css: str = "", **attributes: object) -> Element:
    """`data_x` is the attribute `data-x`."""
    child = SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    child.text = text
    if css:
        child.set("class", css)
    return child


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def new_page(title: str) -> tuple[Element, Element]:
    """The document, which loads nothing and runs no script but its own, and its body."""
    html = Element("html", lang="en")
    head = add(html, "head")
    add(head, "meta", charset="utf-8")
    digest = base64.b64encode(hashlib.sha256(_asset("page.js").encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    add(head, "meta", http_equiv="Content-Security-Policy", content=policy)
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", title)
    add(head, "style", _asset("page.css"))
    return html, add(html, "body")


def finished(html: Element, body: Element) -> str:
    add(body, "script", _asset("page.js"))
    # A file's name need not be valid text.
    return "<!DOCTYPE html>\n" + tostring(html, "unicode", method="html").encode(errors="replace").decode() + "\n"


def in_a_frame(page: str, excerpts: Iterable[Excerpt]) -> str:
    """For a notebook, whose own style and script must not meet the page's."""
    rows = sum(2 + sum(1 + len(line.marks.remarks) for line in excerpt.lines) for excerpt in excerpts)
    style = f"width: 100%; height: {min(320 + 21 * rows, 800)}px; border: 0; resize: vertical"
    return tostring(Element("iframe", srcdoc=page, sandbox="allow-scripts", style=style), "unicode", method="html")


def section(parent: Element, name: str, heading: str) -> Element:
    made = add(parent, "section", id=name)
    add(made, "h2", heading)
    return made


def numbers(segments: Iterable[int]) -> str:
    """For `data-segments`: pointing at an element lights all that share a segment with it."""
    return " ".join(map(str, sorted(segments)))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Legend:
    """The colour of each device, and the short name and the anchor of each line."""

    def __init__(self, devices: Iterable[Target], excerpts: Iterable[Excerpt]) -> None:
        self.devices = sorted(set(devices), key=lambda target: (list(KINDS).index(target.kind), target.index))
        further = [target for target in self.devices if target.index]
        self._hues = {target: target.traits.hue for target in self.devices}
        self._hues |= {target: _SPARE_HUES[i % len(_SPARE_HUES)] for i, target in enumerate(further)}
        self._files = list(dict.fromkeys(excerpt.filename for excerpt in excerpts))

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
