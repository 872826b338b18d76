"""Nodes, the manager, patterns, printing and the verifier."""

import numpy as np
import pytest
from stages import after

import anfray as af
from anfray.api.errors import Location
from anfray.ir.manager import Manager
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Parameter, constant_key
from anfray.ir.primitive import LOAD, SWITCH
from anfray.ir.printing import Names, format_graphs, format_node
from anfray.ir.types import BOOL, FLOAT, FUNCTION, INT, TOKEN
from anfray.ir.verifier import InvalidGraph, verify
from anfray.ops import python

HERE = Location("model.py", 3, "step", Location("model.py", 9, "solve"))


@pytest.fixture
def graph():
    """(x + y) * (x + y)"""
    graph = Graph("f", GraphKind.ROOT, HERE)
    total = graph.add([python.add, graph.add_parameter(FLOAT, "x"), graph.add_parameter(FLOAT, "y")], FLOAT)
    graph.give([graph.add([python.mul, total, total], FLOAT)])
    return graph


def test_constants_are_distinct_nodes_with_a_key_that_compares_their_values():
    assert Constant(1, INT) != Constant(1, INT)
    assert constant_key(Constant(1, INT)) == constant_key(Constant(1, INT))
    assert constant_key(Constant(np.nan, FLOAT)) == constant_key(Constant(np.nan, FLOAT))
    assert constant_key(Constant(0.0, FLOAT)) != constant_key(Constant(-0.0, FLOAT))
    assert constant_key(Constant(1, INT)) != constant_key(Constant(True, BOOL))


def test_arity_is_checked_and_tokens_do_not_count(graph):
    x = graph.parameters[0]
    graph.add([LOAD, x, Parameter(TOKEN, graph)], FLOAT)
    with pytest.raises(TypeError, match="py_add takes 2 arguments, but was given 1"):
        graph.add([python.add, x], FLOAT)
    with pytest.raises(TypeError, match="py_add takes 2 arguments, but was given 3"):
        graph.body[0].set_inputs([*graph.body[0].inputs, x])
    with pytest.raises(ValueError, match="callee"):
        graph.add([], FLOAT)


def test_full_names_count_per_prefix_and_per_compilation(graph):
    total, product, _ = graph.body
    another = graph.add([python.add, total, total], FLOAT)
    for _ in range(2):
        name = Names()
        full = [name.full(node) for node in (total, product, another, total, graph.parameters[0])]
        assert full == [*(f"solve/step/py_{op}" for op in ("add-op0", "mul-op0", "add-op1", "add-op0")), "x"]
    assert name.full(Constant(2, INT), total.scope) == "solve/step/data-0"


def test_a_summary_is_named_by_its_tag():
    assert "loss[:Scalar]" in af.jit(lambda x: af.summary.scalar("loss", x)).explain(1.0).ir


def test_a_node_prints_to_a_depth(graph):
    product = graph.body[1]
    assert format_node(product) == "py_mul(%0, %0)"
    assert format_node(product, depth=2) == "py_mul(py_add(%x, %y), py_add(%x, %y))"


def test_a_derived_apply_keeps_its_metadata(graph):
    total, product, _ = graph.body
    product.location = HERE._replace(line=4)
    total.absorb(product)
    derived = total.derive([python.neg, total], FLOAT)
    assert (derived.location, derived.fused) == (HERE, {product.location})
    assert derived.id != total.id


def test_redirect_rewrites_existing_uses_only(graph):
    manager = Manager(graph)
    total, product, _ = graph.body
    assert manager.users[total] == [(product, 1), (product, 2)]
    negated = total.derive([python.neg, total], FLOAT)
    graph.body.insert(1, negated)
    manager.redirect(total, negated)
    manager.refresh()
    assert (product.args, negated.args) == ([negated, negated], [total])
    assert manager.users[total] == [(negated, 1)]
    verify(graph)


def test_free_variables_include_those_of_inner_graphs(graph):
    x, y = graph.parameters
    outer = Graph("outer", GraphKind.ARM, HERE, graph)
    inner = Graph("inner", GraphKind.ARM, HERE, outer)
    inner.give([inner.add([python.add, x, outer.add([python.neg, y], FLOAT)], FLOAT)])
    outer.add([inner], FUNCTION)
    graph.add([SWITCH, Constant(True, BOOL), outer, outer], FUNCTION)
    assert Manager(graph).free_variables() == {graph: [], outer: [x, y], inner: [x, outer.body[0]]}


def test_the_verifier_finds_faults(graph):
    verify(graph, passed := {})
    graph.body.reverse()
    with pytest.raises(InvalidGraph, match="not defined before it"):
        verify(graph)
    graph.body.reverse()
    graph.body[0].type = INT
    with pytest.raises(InvalidGraph, match="py_add-op0 in f has type int, but its rule gives float"):
        verify(graph, passed)
    graph.body[0].type = FLOAT
    arm = Graph("arm", GraphKind.ARM, HERE, graph)
    graph.body.append(Apply([arm, graph.parameters[0]], FUNCTION, graph, HERE))
    with pytest.raises(InvalidGraph, match="passes 1 arguments to arm, which takes 0"):
        verify(graph)


def countdown(n, x):
    while n > 0:
        x[n] = n
        n -= 1
    return x


def test_the_same_source_prints_the_same():
    texts = {after("closures", countdown, 2, np.ones(3), look=format_graphs) for _ in range(3)}
    assert len(texts) == 1


def test_the_dot_dump_shows_every_graph():
    dot = af.jit(countdown).explain(2, np.ones(3)).dot
    assert dot.count("subgraph") == 4
    assert "set_item" in dot
