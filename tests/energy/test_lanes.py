"""The polynomial forms of elementary functions, against NumPy's."""

import numpy as np
import pytest

from retrodict.graph import operations as ops
from retrodict.graph.function import define
from retrodict.kernels.elementary import FORMULAS
from retrodict.kernels.lanes import across_lanes
from retrodict.kernels.unrolled import Port

EDGES = [0, 1, 2, 3, 0.5, 5e-324, 1e-310, 1e-17, 40, 709.7, 710, 745, 1.79e308, np.inf, np.nan]


@pytest.mark.parametrize("width", [2, 8])
@pytest.mark.parametrize("op", FORMULAS, ids=repr)
def test_formulas_are_good_to_rounding(op, width):
    random = np.random.default_rng(0)
    sizes = np.hstack([EDGES, random.uniform(0, 3, 500), 10 ** random.uniform(-20, 3, 501)])
    operands = [np.hstack([sizes, -sizes])]
    allowed = 1e-15
    if op is ops.POW:
        operands = [a.ravel() for a in np.meshgrid(operands[0], [0, 2, 3, -1, 0.3, -2.5])]
        allowed *= 1 + np.abs(operands[1] * np.log(np.abs(operands[0]).clip(5e-324, 1e308)))
    count = len(operands)
    function = define(lambda graph, *x: [graph.apply(op, *x)], *[1] * count)
    kernel = across_lanes(function, [Port(i + 1, wide=True) for i in range(count + 1)], width)
    ours = np.empty(len(operands[0]))
    for i in range(0, len(ours), width):
        kernel(*[array[i:] for array in (*operands, ours)])
    with np.errstate(all="ignore"):
        exact = op.value(*operands)
        close = np.abs(ours - exact) <= allowed * np.abs(exact) + 1e-323
    right = close & np.isfinite(exact) | (ours == exact) | np.isnan(ours) & np.isnan(exact)
    assert np.column_stack([*operands, ours, exact])[~right].tolist() == []
