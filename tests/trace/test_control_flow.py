"""Branches, loops, helpers and side effects, as right-hand sides are written."""

import dataclasses
import functools
import importlib
import math
import runpy
import subprocess
import sys
from collections import deque, namedtuple
from math import exp
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import retrodict as rd
from retrodict.trace.python.rewrite import rewritten

BUFFER = np.zeros(6)
MODE = 0
IDIOMS = []


def idiom(f):
    IDIOMS.append(f)
    return f


@idiom
def if_elif_else(y):
    if y[0] < 0:
        rate, extra = 1, y[1]
    elif y[0] < 1:
        rate, extra = exp(y[1]), 0.0
    else:
        rate, extra = math.log(y[0]), y[2] ** 2
    return [rate * y[3], extra]


@idiom
def early_return(y):
    if y[0] > 1:
        return np.sqrt(y[:2] ** 2 + y[0] - 1)
    for v in y[1:3]:
        if v < 0:
            return [v, 0]
    return y[4], 2.0


@idiom
def logic(y):
    a = y[0] if y[1] > 0 and not y[2] > 0 or y[3] < 0 else y[4] ** 2  # noqa: RUF021
    return a, y[5] if 0 < y[0] <= 1 else -y[5], (y[0] > 0) * y[1], y[0] > 1 and y[1]


@idiom
def flags(y):
    on = False
    if y[0] > 1:
        on = True
    return y[1] if on is True else y[2], y[3] if on is not False else 0


@idiom
def length_set_by_a_branch(y):
    n = 2 if y[0] > 1 else 3 if y[0] > 0 else 4
    return sum(y[i] for i in range(n)) * y[:n].prod()


@idiom
def loops(y):
    total, kept = 0.0, []
    for v in y:
        if v < 0:
            continue
        total += v * v
    for i, v in enumerate(y):
        if v > 1:
            break
        total -= i * v
    for v in y:
        if v > 0.5:
            kept.append(v)
        else:
            kept.append(2 * v)
    return total, kept


@idiom
def bounded_while(y):
    i, doses = 0, [0.0, 0.5, 1.0, 1.5]
    while i < len(doses) and y[0] > doses[i]:
        i += 1
    return i * y[1]


@idiom
def plain_numbers_on_one_side(y):
    a, b, c, d, e, f, g = (np.ones(3) for _ in range(7))
    holder = SimpleNamespace(array=np.ones(3), number=1.0)
    if y[0] > 1:
        a[0] = 2
        b += 1
        c.fill(3)
        np.multiply(d, 4, out=d)
        e[1:] *= 5
        np.copyto(f, 6)
        holder.array -= 7
        holder.number = 8
    elif y[0] < 0:
        np.add.at(a, [1, 1], 1)
        np.add(b, 3, b)
        np.cumsum(np.ones(3), out=c)
        g.flat[1] = 9
    return np.concatenate([a, b, c, d, e, f, g, holder.array]) * y[1] * holder.number


def doubled_then_branch(a, v):
    a *= 2
    if v > 0:
        return a[0]
    return -a[1]


@idiom
def plain_write_before_a_branch(y):
    counts = np.ones(2)
    for v in y[:3]:
        counts[0] += 1
        if v > 0:
            continue
        counts[1] += 1
    return doubled_then_branch(counts, y[0]) * y[1], counts


@idiom
def aliases(y):
    a, b, c, d = np.zeros(2), np.ones(2), y[:2] * 1, y[2:4] * 1
    chosen = a if y[0] > 0 else b
    chosen[0] = y[1]
    other = c if y[1] > 0 else d
    c[0] = 5.0
    return a, b, other


@idiom
def global_buffer_and_views(y):
    head, tail = BUFFER[:3], BUFFER[3:]
    head[:] = y[3:]
    tail[:] = -y[:3] * head
    BUFFER.reshape(2, 3)[:, 0] *= 2
    return BUFFER


@idiom
def changes_its_input(y):
    y[0] *= 2
    y[y < 0] = 0
    return y**2


def checked_root(v):
    if v < 0:
        raise ValueError("negative")
    return math.sqrt(v)


@idiom
def try_except(y):
    try:
        a = checked_root(y[0])
    except ValueError:
        a = y[1]
    try:
        b = math.log(y[1])
    except:  # noqa: E722
        b = 0.0
    return a, b


@idiom
def globals_and_nonlocals(y):
    global MODE
    MODE, total = 0, 0.0

    def add(v):
        nonlocal total
        total += 1
        if v < 0:
            return
        total += v

    if y[0] > 1:
        MODE = 2
    add(y[1])
    add(y[2])
    return total * (1 + MODE)


def first_positive(items):
    for item in items:
        if item > 0:
            return item
    return 0.0


@idiom
def iterators(y):
    queue, numbers = deque([1.0, 2.0]), iter([3.0, 4.0])
    a = next(numbers) * queue.pop() if y[0] > 1 else y[0]
    return a, next(numbers) * queue.pop() * first_positive(v for v in y[:3])


def fluxes(y):
    for v in y:
        yield max(v, 0.0) * math.cos(v)


@idiom
def generators_and_comprehensions(y):
    return list(fluxes(y)), [v if v > 0 else v * v for v in y], sum(v for v in y if v > 0)


@idiom
def dicts(y):
    state = dict(zip("abc", y, strict=False))
    if state["a"] > 1:
        state["b"] = 0.0
    if y[1] > 0:
        state["new"] = y[4]
    regime = "high" if y[0] > 0 else "low"
    return state["b"] + state.get("new", 1.0) * {"high": 2, "low": 3}[regime]


class Base:
    def rate(self, v):
        return math.exp(-v) if v > 0 else 1.0


class Reactor(Base):
    def __init__(self, k):
        self.__k = math.sin(k)

    @property
    def k(self):
        return math.cos(self.__k)

    def rate(self, v):
        return self.k * super().rate(v)

    def __call__(self, v):
        return self.rate(v) + self.scale(v)

    @staticmethod
    def scale(v):
        return math.tanh(v)


@dataclasses.dataclass
class Spring:
    stiffness: float
    frequency: float = 0.0

    def __post_init__(self):
        self.frequency = math.sqrt(self.stiffness)


Pair = namedtuple("Pair", "low high")


@idiom
def objects(y):
    pair = Pair(y[0], y[1]) if y[0] < y[1] else Pair(y[1], y[0])
    return Reactor(y[0])(y[1]), Spring(y[2] ** 2).frequency, pair.high - 2 * pair.low


def logged(f):
    @functools.wraps(f)
    def wrapper(*args):
        return f(*args)

    return wrapper


@logged
def decorated(a, b):
    return math.exp(a) if a < b else b


@numba.njit
def jitted_helper(v):
    return math.sin(v) if v > 0 else v * v


@idiom
def wrappers(y):
    one, other = lambda v: math.sin(v), lambda v: math.cos(v)
    return functools.partial(decorated, y[0])(y[1]), one(y[0]), other(y[0]), jitted_helper(y[2])


@idiom
def matching(y):
    match int(y[3]):
        case 0:
            rate = y[0]
        case _:
            rate = y[1] ** 2
    return rate


@pytest.mark.parametrize("f", IDIOMS)
def test_idiom(check, f):
    assert rewritten(f.__code__, __file__) is not None
    check(f)


@pytest.mark.parametrize("f", [f for f in IDIOMS if f.__name__ != "loops"])  # Too many paths.
def test_idiom_from_its_bytecode(monkeypatch, model, f):
    points = np.random.default_rng(0).normal(size=(3, 6))
    with_source = model(f)
    monkeypatch.setattr("retrodict.trace.python.adapt.rewritten", lambda *_: None)
    without = model(f)
    for y in points:
        np.testing.assert_allclose(*[m.function(y, m.parameters) for m in (with_source, without)])


SOURCE = """
import math
import numpy as np
from math import exp

def helper(out, v):
    out.append(exp(v) if v < 1 else float(v))

def f(y):
    dy, extra = np.zeros(2), []
    dy[0] = max(y[0], 0.0) * math.sin(y[1])
    if y[2] > 0:
        dy[1] = 3
    helper(extra, y[0])
    return dy * y[3], extra
"""


def test_function_without_source(check):
    namespace = {}
    exec(SOURCE, namespace)
    check(namespace["f"])


def test_a_model_inside_a_function_without_source():
    namespace = {"np": np, "rd": rd}
    exec("f = lambda k: rd.solve_ivp(lambda t, y: np.sin(k), (0, 1), [0]).y[0, -1]", namespace)
    assert rd.grad(namespace["f"])(0.5) == pytest.approx(np.cos(0.5))


def test_source_that_changed_after_import(check, tmp_path, monkeypatch):
    (path := tmp_path / "edited_model.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited_model")
    del sys.modules["edited_model"]
    path.write_text(SOURCE.replace("dy[1] = 3", "dy[1] = 4"))
    check(module.f)


def upwind(u):
    du = np.zeros(len(u))
    for i in range(1, len(u) - 1):
        if u[i] > 0:
            du[i] = -u[i] * (u[i] - u[i - 1])
        else:
            du[i] = -u[i] * (u[i + 1] - u[i])
    return du


def test_branch_in_a_long_loop_costs_the_same_for_each_cell(model):
    u = np.sin(np.arange(200.0))
    rhs = model(upwind, u)
    assert rhs.function.work < 10 * 200
    assert rhs(-u) == pytest.approx(upwind(-u))


def test_side_that_raises_fails_only_there(model):
    rhs = model(lambda y: checked_root(y[0]))
    assert rhs(np.full(6, 4.0)) == 2
    assert np.isnan(rhs(np.full(6, -4.0)))
    line = checked_root.__code__.co_firstlineno + 2
    assert rhs.failures == (f"{__file__}:{line}: ValueError('negative')",)


def test_tracing_leaves_nothing_behind(model):
    calls, scratch, holder = [], np.ones(2), SimpleNamespace(last=None)

    def f(y):
        calls.append(y[0])
        scratch[0] = 5
        scratch[1] = holder.last = y[1]
        return scratch * y[0]

    assert model(f)(np.full(6, 2.0)).tolist() == [10, 4]
    assert (calls, scratch.tolist(), holder.last) == ([], [1, 1], None)


def test_jit_follows_an_integer_argument():
    f = rd.jit(lambda x, n: (x * np.eye(n)).sum() + np.linspace(0, x, n)[1] + np.arange(n).sum())
    assert [f(2.0, 2), f(2.0, 3), f(4.0, 3)] == [7, 10, 17]


def test_a_program_on_the_command_line_has_source():
    program = """
import retrodict as rd
def rate(t, y, k):
    d = -k * y
    for i in range(12):
        if y[i] > 9:
            d[i] -= 1
    return d
print(rd.grad(lambda k: rd.solve_ivp(rate, (0, 1), [1.0] * 12, args=(k,)).y[0, -1])(0.0))
"""
    printed = subprocess.check_output([sys.executable, "-c", program])
    assert float(printed) == pytest.approx(-1)


def test_lambdas_on_one_line_that_differ_in_a_keyword(tmp_path):
    script = tmp_path / "keywords.py"
    script.write_text(
        "def f(a=1.0, b=1.0):\n    return 2 * a + 300 * b\n"
        "both = lambda p: f(a=p), lambda p: f(b=p)\n"
    )
    assert [rd.grad(f)(1.0) for f in runpy.run_path(str(script))["both"]] == [2, 300]


@pytest.mark.skipif(sys.version_info < (3, 13), reason="needs newer syntax and math.fma")
def test_newer_python(tmp_path):
    script = tmp_path / "generic.py"
    script.write_text(
        "import math\ndef f[T](x: T) -> T:\n    return math.fma(x, x, 1) if x else T\n"
    )
    assert rd.grad(runpy.run_path(str(script))["f"])(3.0) == 6
