"""The formulas of step control give the same on a graph's terms as on numbers."""

import inspect

import numpy as np
import pytest
from support import close

from retrodict.graph.function import define
from retrodict.graph.operations import Term
from retrodict.integrate.native import formulas
from retrodict.kernels.native.on_terms import on_terms

FORMULAS = [x for x in vars(formulas).values() if inspect.isfunction(x)]
FORMULAS.remove(formulas.jitter)  # It is on integers, which no graph has.


@pytest.mark.parametrize("exponent", [1 / 2, 1 / 5, 1 / 8])
@pytest.mark.parametrize("formula", FORMULAS)
def test_terms_and_numbers_agree(formula, exponent):
    names = list(inspect.signature(formula).parameters)

    def given(arguments):
        return [exponent if x == "exponent" else y for x, y in zip(names, arguments, strict=True)]

    def body(graph, x):
        return [[on_terms(formula, *given([Term(graph, slot) for slot in x.tolist()])).slots]]

    function = define(body, len(names))
    for row in np.random.default_rng(0).choice([-1, 0, 1e-3, 0.5, 1, 7], (60, len(names))):
        if formula is not formulas.strictness or row.all():  # Its divisors are never zero.
            close(function(row)[0], float(formula(*given(row.tolist()))), 1e-14)


def looping(x):
    while x > 1:
        x = x / 2
    return x


def test_a_loop_is_no_formula():
    with pytest.raises(SyntaxError, match="looping is no formula: it has while x > 1"):
        define(lambda graph, x: [on_terms(looping, Term(graph, x)).slots], 1)
