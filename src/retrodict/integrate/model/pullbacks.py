"""The pullbacks (vector-Jacobian products) of a system's functions, for its adjoint.

They may drop infinite slopes: the solve that they reverse carried tangents, and would have failed
had any of those met one.
"""

import numpy as np

from ...graph import operations as ops
from ...graph.derivatives import Steep, identity, reverse
from ...graph.function import Function, define
from ...graph.graph import Graph, Indices
from ...graph.look_ups import sparse_pullback


def gradient(function: Function) -> Function:
    """(t, x, p) to the derivatives of one number by t and x."""

    def body(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
        inputs, (value,) = np.append(t, x), function.inline(graph, t, x, p)
        return [reverse(graph, 0, inputs, identity(1), value, Steep.DROP)]

    return define(body, *map(len, function.inputs))


def pullback(function: Function, active: Indices, with_time: bool) -> Function:
    """(t, x, ..., cotangent, totals, p) to ([t̄], x̄, totals + p̄)."""

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        *arguments, cotangent, totals, p = inputs
        t, x = arguments[0][:with_time], arguments[1]
        (result,) = function.inline(graph, *arguments, p)
        wanted = np.concatenate([t, x, p[active]])
        pulled = reverse(graph, 0, wanted, cotangent[None], result, Steep.DROP)[0]
        by_time, by_state, by_parameter = np.split(pulled, [len(t), len(t) + len(x)])
        return [by_time, by_state, ops.plus(graph, totals, by_parameter)][not with_time :]

    *sizes, size = map(len, function.inputs)
    return define(body, *sizes, len(function.outputs[0]), len(active), size)


def scattered_pullback(function: Function, active: Indices, with_time: bool) -> Function:
    """As `pullback`, without the totals: it ends with the places and the terms to add to them."""

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        *arguments, cotangent, _, p = inputs
        wanted = np.append(arguments[0][:with_time], arguments[1])
        pulled, *more = sparse_pullback(graph, function, [*arguments, p], wanted, active, cotangent)
        return [pulled[:with_time], pulled[with_time:], np.concatenate(more)][not with_time :]

    *sizes, size = map(len, function.inputs)
    return define(body, *sizes, len(function.outputs[0]), 0, size)
