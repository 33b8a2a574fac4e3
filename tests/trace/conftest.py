"""One check for every idiom: its value against plain Python, its slopes against differences."""

import numpy as np
import pytest

import retrodict as rd
from retrodict.graph.derivatives import forward, identity, reverse
from retrodict.graph.function import define
from retrodict.kernels.compiler import compiled
from retrodict.trace.array import lift
from retrodict.trace.python.adapt import adapt
from retrodict.trace.symbolic.model import trace_model
from retrodict.trace.tape import recording

# The entries differ in sign and order from one point to the next, so that branches change.
POINTS = np.array(
    [
        [0.3137, -0.7419, 1.2343, 0.5741, -1.4129, 2.1713],
        [1.6231, 0.4327, -0.3819, 2.7143, 0.8831, -0.1927],
        [-0.8311, 1.3729, 0.6413, -0.2637, 2.3621, 1.0919],
    ]
)


def as_vector(result):
    """The numbers in a result, with real and imaginary parts apart."""
    if isinstance(result, tuple | list):
        return np.concatenate([as_vector(part) for part in result])
    flat = np.ravel(result)
    return 1.0 * (np.concatenate([flat.real, flat.imag]) if np.iscomplexobj(flat) else flat)


def differences(f, y, step=1e-4):
    """The Jacobian, by central differences of fourth order."""
    columns = [
        (8 * (f(y + h) - f(y - h)) - (f(y + 2 * h) - f(y - 2 * h))) / (12 * step)
        for h in step * np.eye(len(y))
    ]
    return np.column_stack(columns)


class Model:
    """A function of a vector, traced without values and compiled, as a right-hand side is."""

    def __init__(self, f, example=POINTS[0]):
        with recording() as tape:
            traced = trace_model(tape, lambda y: lift(as_vector(adapt(f)(y))), [example], [f])
            self.parameters = tape.graph.value(traced.parameters)
        self.function, self.failures = traced.function, traced.failures

    def __call__(self, y):
        result = np.empty(len(self.function.outputs[0]))
        compiled(self.function)()(np.array(y, float), self.parameters, result)
        return result

    def jacobians(self, points):
        """At each point, the Jacobian in forward and in reverse mode."""
        rows, columns = len(self.function.outputs[0]), len(points[0])

        def body(graph, y, parameters):
            (rates,) = self.function.inline(graph, y, parameters)
            pulled = reverse(graph, 0, y, identity(rows), rates)
            return [forward(graph, 0, y, identity(columns), rates)[1].T, pulled]

        both = define(body, columns, len(self.parameters))
        return [[j.reshape(rows, columns) for j in both(y, self.parameters)] for y in points]


def assert_close(actual, expected, tolerance):
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, strict=True)


def check_idiom(f, points=POINTS, model=True):
    def plain(y):
        return as_vector(f(y.copy()))

    def traced(y):
        return as_vector(adapt(f)(y))

    values, slopes = [plain(y) for y in points], [differences(plain, y) for y in points]
    for mode in ("forward", "adjoint"):
        jitted = rd.jit(lambda y, mode=mode: (traced(+y), rd.jacobian(traced, mode=mode)(y)))
        for y, value, slope in zip(points, values, slopes, strict=True):
            found = jitted(y)
            assert_close(found[0], value, 1e-12)
            assert_close(found[1], slope, 1e-8)
    if model:
        rhs = Model(f, points[0])
        for y, value, slope, both in zip(
            points, values, slopes, rhs.jacobians(points), strict=True
        ):
            assert_close(rhs(y), value, 1e-12)
            for jacobian in both:
                assert_close(jacobian, slope, 1e-8)


@pytest.fixture(scope="session")
def check():
    """Checks a function as outer code in both modes, under jit, and as a compiled model."""
    return check_idiom


@pytest.fixture(params=["source", "bytecode"])
def followed(request, monkeypatch):
    """Runs a test twice: as it is, and as if no function had a source."""
    if request.param == "bytecode":
        monkeypatch.setattr("retrodict.trace.python.adapt.rewritten", lambda *_: None)


@pytest.fixture(scope="session")
def model():
    return Model
