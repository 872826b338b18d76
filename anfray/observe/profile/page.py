"""A profile as one HTML page."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from anfray.api.errors import Location
from anfray.observe.plan.listing import Excerpt
from anfray.observe.plan.markup import Legend, add, finished, new_page, section
from anfray.observe.profile import KINDS, Profile, duration
from anfray.observe.profile.accounts import Times

_HOT = 0.2  # Of all the busy time.


def render(title: str, profile: Profile, excerpts: Sequence[Excerpt]) -> str:
    marked = [each for excerpt in excerpts for line in excerpt.lines for each in line.marks.devices if each]
    legend = Legend(marked, excerpts)
    html, body = new_page(f"{title}: anfray profile")
    header = add(body, "header")
    add(header, "h1", title)
    add(header, "p", duration(profile.elapsed))
    for kind in KINDS:
        add(add(header, "span"), "span", css=f"swatch {kind}").tail = _label(kind)
    if profile.causes:
        causes = add(section(body, "causes", "Where the time went, apart from native code"), "ul")
        for cause in profile.causes:
            add(causes, "li", f"{cause}.")
    source = section(body, "source", "Source")
    for excerpt in excerpts:
        _excerpt(source, excerpt, profile, legend)
    add(
        source,
        "p",
        "Times are added up over the devices. A share leaves out waiting, which is another line's time.",
        "hint",
    )
    _devices(section(body, "devices", "Devices"), profile)
    return finished(html, body)


def _label(kind: str) -> str:
    return "Python" if kind == "python" else kind


def _bar(parent: Element, times: Times, longest: float) -> None:
    bar = add(parent, "div", css="bar")
    for kind in KINDS:
        if seconds := getattr(times, kind):
            about = f"{_label(kind)}: {duration(seconds)}"
            add(bar, "span", css=kind, style=f"width: {seconds / longest:.1%}", title=about)


def _excerpt(parent: Element, excerpt: Excerpt, profile: Profile, legend: Legend) -> None:
    add(add(parent, "h3", excerpt.function + " "), "small", legend.file(excerpt.filename))
    table = add(add(parent, "div", css="scroll"), "table", css="code")
    busy = sum(profile.lines.values()) or 1
    longest = max((own.busy + own.waiting for own in profile.times.values()), default=1)
    for number, text, marks in excerpt.lines:
        times = profile.times.get((excerpt.filename, number), Times())
        share, anchor = times.busy / busy, legend.anchor(Location(excerpt.filename, number))
        row = add(table, "tr", css="hot" if share >= _HOT else "", id=anchor)
        add(row, "th", str(number or ""), scope="row")
        add(row, "td", duration(times.busy) if times.busy >= 5e-5 else "", "number")
        add(row, "td", f"{share:.0%}" if share >= 0.005 else "", "number")
        _bar(add(row, "td"), times, longest)
        chips = add(add(row, "td"), "div", css="devices")
        for device in marks.devices:
            add(chips, "span", str(device or "VM"), "chip", style=legend.colour(device))
        code = add(row, "td")
        add(code, "code", text)
        for remark, topic in marks.remarks.items():
            add(code, "div", remark, f"remark {topic}", style=f"margin-left: {len(text) - len(text.lstrip())}ch")


def _devices(parent: Element, profile: Profile) -> None:
    table = add(add(parent, "div", css="scroll"), "table")
    headings = add(table, "tr")
    for heading in ("", *map(_label, KINDS), ""):
        add(headings, "th", heading, "number", scope="col")
    longest = max((own.busy + own.waiting for own in profile.devices.values()), default=1)
    for device, times in profile.devices.items():
        row = add(table, "tr")
        add(row, "th", device, scope="row")
        for kind in KINDS:
            add(row, "td", duration(getattr(times, kind)), "number")
        _bar(add(row, "td"), times, longest)
