"""The segment graph, in SVG: a lane for each device, with time running down. Segments side by side may overlap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any
from xml.etree.ElementTree import Element

from anfray.api.targets import Target
from anfray.ir.nodes import Graph, GraphKind
from anfray.ir.types import ArrayType
from anfray.observe.plan.flow import Edge, Flow
from anfray.observe.plan.listing import NO_LINE, device_label, users_line, users_lines
from anfray.observe.plan.markup import Legend, add, numbers
from anfray.vm.program import Segment

LANE, WIDTH, HEIGHT = 184, 136, 44  # Of a lane, and of a segment's box.
GAP, HEADING, MARGIN = 34, 40, 24
CHARACTERS = 19  # That fit in a box.
_REGIONS = {GraphKind.LOOP: "loop", GraphKind.ARM: "branch", GraphKind.FUNCTION: "recursion"}


def draw(parent: Element, flow: Flow, legend: Legend) -> None:
    links: dict[tuple[Segment, Segment], list[Edge]] = defaultdict(list)
    for edge in flow.edges:
        if edge.source.segment and edge.destination.segment:
            links[edge.source.segment, edge.destination.segment].append(edge)
    tops, frames = _arrange(flow, links)
    centres = {device: LANE * i + LANE // 2 for i, device in enumerate(legend.devices)}
    width, height = LANE * len(centres), max(bottom for _, bottom, _ in frames.values())

    size: Any = {"viewBox": f"0 0 {width} {height}", "width": width, "style": f"min-width: {width * 2 // 3}px"}
    svg = add(parent, "svg", **size, aria_label="The segment graph")
    arrow = add(
        svg, "marker", id="arrow", viewBox="0 0 8 8", refX=7, refY=4, orient="auto", markerUnits="userSpaceOnUse"
    )
    arrow.attrib |= {"markerWidth": "8", "markerHeight": "8"}
    add(arrow, "path", d="M0 0L8 4L0 8z")
    for device, centre in centres.items():
        lane = add(svg, "g", css="lane", style=legend.colour(device))
        add(lane, "rect", x=centre - LANE // 2 + 2, y=0, width=LANE - 4, height=height, rx=8)
        add(lane, "text", device_label(device), x=centre, y=22)
    for region, (top, bottom, depth) in frames.items():
        if region is not None:
            frame = add(svg, "a", css="region", href=f"#{legend.anchor(region.location)}")
            add(frame, "rect", x=2 + 4 * depth, y=top, width=width - 4 - 8 * depth, height=bottom - top, rx=8)
            title = f"VM {_REGIONS[region.kind]}, line {users_line(region.location).line}"
            add(frame, "text", title, x=10 + 4 * depth, y=top + 15)
    for (source, destination), edges in links.items():
        _link(svg, source, destination, edges, tops, centres, legend)
    for segment, top in tops.items():
        _box(svg, segment, centres[segment.target], top, legend)


def _arrange(
    flow: Flow, links: dict[tuple[Segment, Segment], list[Edge]]
) -> tuple[dict[Segment, int], dict[Graph | None, tuple[int, int, int]]]:
    """The top of each box; and the top, bottom and depth of each region's frame, or with None of the whole."""
    sources: dict[Segment, list[Segment]] = defaultdict(list)
    for source, destination in links:
        sources[destination].append(source)
    tops: dict[Segment, int] = {}
    frames: dict[Graph | None, tuple[int, int, int]] = {}

    def place(segments: list[Segment], depth: int, start: int) -> int:
        """Give the first free height under them."""
        end = start
        free: dict[Target, int] = {}
        for region, group in groupby(segments, lambda each: next(iter(flow.regions[each][depth:]), None)):
            if region is not None:
                bottom = place(list(group), depth + 1, end + MARGIN) - GAP + MARGIN * 3 // 4
                frames[region] = end - GAP // 3, bottom, depth + 1
                start = end = bottom + GAP * 2 // 3
                continue
            for segment in group:
                ready = (tops[source] + HEIGHT + GAP for source in sources[segment] if source in tops)
                tops[segment] = max(start, free.get(segment.target, 0), *ready)
                free[segment.target] = tops[segment] + HEIGHT + GAP
                end = max(end, free[segment.target])
        return end

    frames[None] = 0, place(list(flow.regions), 0, HEADING + GAP // 3) - GAP // 3, 0
    return tops, frames


def _link(
    svg: Element,
    source: Segment,
    destination: Segment,
    edges: list[Edge],
    tops: dict[Segment, int],
    centres: dict[Target, int],
    legend: Legend,
) -> None:
    x1, x2, y1, y2 = centres[source.target], centres[destination.target], tops[source], tops[destination]
    backwards = y2 <= y1
    if backwards or any(y1 < top < y2 for top in tops.values()):
        # Between the rows, then along a margin of the destination's lane: there are no boxes there.
        side = 1 if backwards else -1
        edge = x2 + side * WIDTH // 2
        below = y1 + HEIGHT + (12 if backwards else 8)
        path = f"M{x1 + side * WIDTH // 3} {y1 + HEIGHT}V{below}H{edge + side * 15}V{y2 + HEIGHT // 2}H{edge}"
    else:
        lean = round(WIDTH / 2 * (x2 - x1) / (abs(x2 - x1) + 2 * LANE))
        x1, x2, y1 = x1 + lean, x2 - lean, y1 + HEIGHT
        path = f"M{x1} {y1}C{x1} {y1 + GAP * 2 // 3} {x2} {y2 - GAP * 2 // 3} {x2} {y2 - 6}v6"
    moves = source.target != destination.target and any(isinstance(edge.type, ArrayType) for edge in edges)
    css = " ".join(["link", *["moves"] * moves, *["backwards"] * backwards])
    line = add(svg, "path", css=css, d=path, data_segments=numbers({source.number, destination.number}))
    add(line, "title", "\n".join(f"{edge.type}, for {legend.line(edge.location)}" for edge in edges))


def _box(svg: Element, segment: Segment, centre: int, top: int, legend: Legend) -> None:
    frames = users_lines(segment)
    first = frames[0]
    lines = ", ".join(_ranges(sorted({frame.line for frame in frames if frame.filename == first.filename})))
    functions = ", ".join(dict.fromkeys(frame.function for frame in frames))
    box = add(svg, "a", css="segment", href=f"#{legend.anchor(first)}", style=legend.colour(segment.target))
    box.set("data-segments", str(segment.number))
    where = "" if first == NO_LINE else f"\n{legend.file(first.filename)}:{lines}"
    add(box, "title", f"Segment {segment.number} on {segment.target}: {functions}{where}")
    add(box, "rect", x=centre - WIDTH // 2, y=top, width=WIDTH, height=HEIGHT, rx=6)
    name, detail = functions, f"{'sunk, ' * segment.sunk}line{'s' * (not lines.isdigit())} {lines}"
    if first == NO_LINE:
        name, detail = "", functions
    add(box, "text", _cut(f"#{segment.number} {name}"), css="name", x=centre, y=top + 18)
    add(box, "text", _cut(detail), x=centre, y=top + 35)


def _ranges(lines: list[int]) -> Iterator[str]:
    for _, group in groupby(enumerate(lines), lambda pair: pair[1] - pair[0]):
        first, *rest = (line for _, line in group)
        yield f"{first}\N{EN DASH}{rest[-1]}" if rest else str(first)


def _cut(text: str) -> str:
    return text if len(text) <= CHARACTERS else text[: CHARACTERS - 1] + "\N{HORIZONTAL ELLIPSIS}"
