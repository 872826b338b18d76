"""Spreading from end to end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anfray.api.resident import Split
from anfray.ir.nodes import Graph, Node
from anfray.ir.terms import Term
from anfray.passes.dead_code import remove_dead_code
from anfray.spread.agreement import agree_on_branches
from anfray.spread.guesses import Guesses
from anfray.spread.rewriting import Rewriter, Share
from anfray.spread.splitting import Demand
from anfray.spread.survey import Survey


class RankProgram(NamedTuple):
    """What every device runs. Its parameters are the original's, then one for each of `by_rank`."""

    root: Graph
    shares: dict[int, Share]  # By input.
    results: dict[int, Split]  # By output. Every device has the others whole.
    returned: dict[int, int]  # The outputs that are one of `shares`.
    by_rank: list[tuple[int, ...]]


def spread(root: Graph, overlapping: Sequence[Sequence[int]], demand: Demand) -> RankProgram | None:
    """None if no array comes to be split. `root` keeps its meaning, and gains its alias classes."""
    callers: list[Node] = [node for node in root.parameters if node not in demand.residents]
    survey = Survey(root, overlapping, callers)
    guesses = Guesses(dict(survey.whole))
    writer = Rewriter(demand, survey, guesses)
    while not guesses.have_held():
        writer = Rewriter(demand, survey, guesses)
    demand.notes.update({location: list(texts) for location, texts in writer.notes.items()})
    if not writer.shares and all(isinstance(value, Term) for value in writer.values.values()):
        return None
    remove_dead_code(writer.root)
    agree_on_branches(writer)
    results = {position: Split(demand.devices, *cut) for position, cut in writer.result_cuts.items()}
    return RankProgram(writer.root, writer.shares, results, writer.returned, list(writer.by_rank))
