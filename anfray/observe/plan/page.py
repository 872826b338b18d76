"""A plan as one HTML page."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ir.types import ArrayType
from anfray.observe.plan import graph
from anfray.observe.plan.flow import Flow, Transfer
from anfray.observe.plan.listing import Excerpt, Listing, Topic, device_label
from anfray.observe.plan.markup import Legend, add, finished, new_page, numbers, plural, section
from anfray.vm.program import Program

_FINDINGS: dict[Topic, str] = {
    "unsunk": "Control flow that did not sink",
    "placement": "Work that is not where it was placed",
    "numpy": "Left to NumPy",
    "python": "Left to Python",
}


def render(title: str, program: Program, flow: Flow, listing: Listing) -> str:
    ends = [end.device for edge, _ in flow.transfers for end in (edge.source, edge.destination) if end.device]
    marked = [each for excerpt in listing.excerpts for line in excerpt.lines for each in line.marks.devices if each]
    legend = Legend([*(segment.target for segment in program.segments), *ends, *marked], listing.excerpts)

    html, body = new_page(f"{title}: anfray plan")
    between = [each for each in flow.transfers if each.edge.source.device and each.edge.destination.device]
    header = add(body, "header")
    add(header, "h1", title)
    add(header, "p", f"{plural(len(program.segments), 'segment')}, {plural(len(between), 'transfer')} between devices")
    for device in legend.devices:
        _chip(header, device_label(device), device, legend)

    main = add(body, "main")
    left, right = add(main, "div"), add(main, "aside")
    source = section(left, "source", "Source")
    for excerpt in listing.excerpts:
        _excerpt(source, excerpt, legend)
    for topic, heading in _FINDINGS.items():
        _findings(left, topic, heading, listing, legend)
    _transfers(section(left, "transfers", "Transfers between devices"), between, legend)
    callers = section(left, "arguments", "Arguments and results")
    _transfers(callers, [each for each in flow.transfers if each not in between], legend)
    add(callers, "p", "A CPU device in the caller's own process uses these where they lie.", "hint")
    if program.segments:
        segments = section(right, "segments", "Segments")
        graph.draw(add(segments, "div", css="scroll"), flow, legend)
        key = "A box is one request to a device. Thick arrows move arrays, and dashed ones feed a loop's next trip."
        add(segments, "p", key, "hint")
    return finished(html, body)


def _chip(parent: Element, text: str, device: Target | None, legend: Legend) -> None:
    add(parent, "span", text, "chip", style=legend.colour(device))


def _link(parent: Element, location: Location, legend: Legend) -> None:
    add(parent, "a", legend.line(location), href=f"#{legend.anchor(location)}")


def _excerpt(parent: Element, excerpt: Excerpt, legend: Legend) -> None:
    heading = add(parent, "h3", excerpt.function + " ")
    add(heading, "small", legend.file(excerpt.filename))
    table = add(add(parent, "div", css="scroll"), "table", css="code")
    for number, text, marks in excerpt.lines:
        anchor = legend.anchor(Location(excerpt.filename, number))
        row = add(table, "tr", id=anchor, data_segments=numbers(marks.segments))
        add(row, "th", str(number or ""), scope="row")
        chips = add(add(row, "td"), "div", css="devices")
        for device in marks.devices:
            _chip(chips, str(device or "VM"), device, legend)
        code = add(row, "td")
        add(code, "code", text)
        if marks.devices:
            working = [device for device in marks.devices if device]
            row.attrib |= {"class": "placed", "style": legend.colours(working)}
        for remark, topic in marks.remarks.items():
            add(code, "div", remark, f"remark {topic}", style=f"margin-left: {len(text) - len(text.lstrip())}ch")


def _findings(parent: Element, topic: Topic, heading: str, listing: Listing, legend: Legend) -> None:
    lines = ((excerpt, line) for excerpt in listing.excerpts for line in excerpt.lines)
    marked = ((Location(excerpt.filename, line.number, excerpt.function), line.marks) for excerpt, line in lines)
    found = [(place, remark) for place, marks in marked for remark, about in marks.remarks.items() if about == topic]
    if found:
        items = add(section(parent, topic, heading), "dl")
        for location, remark in found:
            term = add(items, "dt")
            _link(term, location, legend)
            add(term, "code", location.text)
            add(items, "dd", remark)


def _transfers(parent: Element, transfers: Sequence[Transfer], legend: Legend) -> None:
    if not transfers:
        add(parent, "p", "None.")
        return
    table = add(add(parent, "div", css="scroll"), "table")
    headings = add(table, "tr")
    for heading in ("Line", "From", "To", "Array", "Bytes", "When"):
        add(headings, "th", heading, "number" if heading == "Bytes" else "", scope="col")
    for (source, destination, type_, location), repeated in transfers:
        assert isinstance(type_, ArrayType)
        ends = source, destination
        row = add(table, "tr", data_segments=numbers(end.segment.number for end in ends if end.segment))
        _link(add(row, "td"), location, legend)
        for end in ends:
            _chip(add(row, "td"), str(end.device or "caller"), end.device, legend)
        add(add(row, "td"), "code", str(type_))
        add(row, "td", "varies" if type_.size is None else f"{type_.size * type_.dtype.itemsize:,}", "number")
        add(row, "td", "every trip" if repeated else "once")
