"""Traced code gives what Python gives, raises what Python raises, or is refused."""

import abc
import contextlib
import copy
import dataclasses
import functools
import io
import json
import logging
import math
import pickle
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import ndimage, optimize
from support import both_modes, close, final

import retrodict as rd

NAN = float("nan")


def outcome(f, *args):
    try:
        with np.errstate(all="ignore"):
            return f(*copy.deepcopy(args))
    except rd.Error:
        raise
    except Exception as error:
        return type(error)


def assert_same(found, expected):
    if isinstance(expected, type):
        assert found is expected
    else:
        np.testing.assert_allclose(np.array(found, complex), np.array(expected, complex), 1e-12)
        assert np.shape(found) == np.shape(expected)


def diagonal_view(x):
    matrix = np.outer(x, x)
    np.einsum("ii->i", matrix)[:] = 0
    return matrix


def layout(x):
    matrix = np.outer(x, x + 1)
    by_columns, by_rows = 2 * matrix.T, np.ascontiguousarray(matrix.T)
    by_columns.ravel()[1] = by_rows[0, 1] = 7.0  # Both are copies.
    return [by_columns, matrix, by_columns.ravel("K").reshape(2, 2)]


def aliases(x):
    same, scalar = x.conj(), np.array(x[0])
    other, clipped = scalar, np.clip(x, None, None)
    same += 1
    other *= 3
    return [*x, scalar, *clipped]


def added_list(x):
    start = alias = np.array([40.0, 0.0])
    start += [-x[0], x[1]]
    start[:1] *= (x[0],)
    return alias


def caught(x, y):
    try:
        return x / y + math.log(x) + y**-1
    except ZeroDivisionError:
        return -1.0
    except ValueError:
        return -2.0


def suppressed(x):
    with contextlib.suppress(ValueError):
        return math.sqrt(x)
    return 5.0


def by_kind(x):
    try:
        return len(x)
    except TypeError:
        return getattr(x, "no_such_thing", 3) * x


def random_number(seed):
    for _ in range(3):
        seed = (1103515245 * seed + 12345) % 2**31
    return seed


def sliced(p):
    head = p[:2]
    head[0] = 9.0
    array = np.asarray(p)
    array[1] = 8.0
    return [*p, *head, bool(p[:1]), isinstance(p, list)]


def overflowing(x):
    try:
        return 1 / (1 + x**400)
    except OverflowError:
        return 5.0


def filled_on_the_way(x):
    chain, scaled, total = np.ones(3), np.ones(2), np.array(1.0)
    for i, last in enumerate(chain[:-1]):
        chain[i + 1] = last * x[i]
    same, i = total, 0
    for value in scaled:
        scaled[i], i = value * x[i], i + 1
        total += x[0]
    return [*chain, *scaled, same]


def sorted_in_place(p):
    q = p[:]
    q.sort(reverse=True)
    return q


class Rate(abc.ABC):  # noqa: B024
    def __init__(self, k):
        assert isinstance(k, float)
        self.k = k

    @property
    def k(self):
        return self._k

    @k.setter
    def k(self, value):
        self._k = float(value)

    @functools.cached_property
    def factor(self):
        return math.exp(self.k)

    def __mul__(self, other):
        return self.k * other if isinstance(other, int | float) else 0.0

    def __getitem__(self, t):
        return math.exp(-self.k * t)


@functools.singledispatch
def doubled(x):
    return 0.0


doubled.register(float, lambda x: 2 * float(x))

PAIR = np.array([1.0, 2.0])
CASES = [
    (
        lambda t: [(t > 1) + (t > 2), -(t > 1), (t > 1) - (t > 5), ~(t > 1), sum([t > 0, t > 1])],
        3.0,
    ),
    (lambda x: [(x > 0) + (x > 1), ~(x > 1)], PAIR),
    (lambda x: (x > 0) - (x > 1), PAIR),
    (lambda x: (float(x[0]) > 0) + (math.exp(x[1]) > 0) + (not x[0]) + (x.tolist()[0] > 0), PAIR),
    (lambda k: [max(0.0, k * NAN), max(k * NAN, 0.0), min(k, NAN), max([k, NAN, 3.0])], 2.0),
    (lambda x: [max(x), min(x), max(x[1:]), *sorted(x)], np.array([2.0, NAN, 1.0])),
    (lambda x, n: [x] * n + n * [0.0], 1.5, 2),
    (lambda n: [n // 2, n % -2, n**-1, n << 2, n & 6, n | 8, ~n, -n // 2, n**40 % 7], 7),
    (lambda n: [n & 1, n // 0, n * 2**62, n >> 1], np.array([3, 4])),
    (lambda n: n**-1, np.array([3, 4])),
    (lambda n: n - np.uint8(5), np.array([3, 4], np.uint8)),
    (lambda x: (100 * x).astype(np.uint8) * 2, PAIR),
    (random_number, 42),
    (lambda x: [round(x, 2), round(x), int(-x), x**0.5, (-x) ** 0.5, x // 0.25], 1.115),
    (lambda x: 1 / x, 0.0),
    (lambda x: math.sqrt(x) > 0, -1.0),
    (lambda x: math.exp(x), 1000.0),
    (lambda x: int(x), NAN),
    (lambda x: x[0] / 0, PAIR),
    (lambda x: x + np.ones(3), PAIR),
    (lambda x: np.sum(x, axis=3), PAIR),
    (lambda x: x.no_such_thing, PAIR),
    (caught, 1.0, 0.0),
    (caught, -1.0, 2.0),
    (caught, 1.0, 2.0),
    (suppressed, -1.0),
    (overflowing, 10.0),
    (filled_on_the_way, PAIR + 1),
    (sorted_in_place, [1.0, 3.0, 2.0]),
    (lambda k: [Rate(k) * k, Rate(k).factor, Rate(k)[k], doubled(k)], 0.5),
    (lambda k: eval("math.exp(k)") + eval("max(x, 1)", {"x": k}), 0.5),
    (by_kind, 2.0),
    (lambda x: x[0], 2.0),
    (diagonal_view, PAIR),
    (layout, PAIR),
    (aliases, PAIR),
    (added_list, PAIR),
    (sliced, [1.0, 2.0, 3.0]),
    (lambda p: [*list(p) * 2, *(p + np.ones(2))], [1.0, 2.0]),
]


@pytest.mark.filterwarnings("ignore:Bitwise inversion:DeprecationWarning")
@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_jit_gives_what_python_gives(case, followed):
    f, *args = case
    jitted = rd.jit(f)
    for _ in range(2):
        assert_same(outcome(jitted, *args), outcome(f, *args))


def test_a_replay_notices_what_python_would_raise_or_do_exactly():
    for f, first, second in [
        (caught, (1.0, 2.0), (1.0, 0.0)),
        (lambda x: math.log(x), (1.0,), (-1.0,)),
        (lambda n: n * n % 1000, (12,), (2**40 + 7,)),
        (lambda x: x**0.5, (4.0,), (-4.0,)),
    ]:
        jitted = rd.jit(f)
        jitted(*first)
        assert_same(outcome(jitted, *second), outcome(f, *second))


def extended(p):
    p += np.ones(2)
    return p[0]


@pytest.mark.parametrize(
    "f",
    [
        lambda p: np.polyval(p + [1.0], 2.0),  # noqa: RUF005
        lambda p: np.sum([0.0] + p[1:]),  # noqa: RUF005
        lambda p: np.sum(p + p),
        lambda p: np.sum(2 * p),
        lambda p: p[0] * (p == [1.0, 3.0]),
        lambda p: p.append(1.0) or p[0],
        extended,
    ],
)
def test_a_list_argument_is_refused_where_an_array_would_mean_something_else(f):
    for transform in (rd.grad, rd.jit, lambda f: lambda p: rd.check_grad(f, p)):
        with pytest.raises(rd.TraceError, match=r"list\(p\)"):
            transform(f)([1.0, 2.0])


class Checked:
    def __add__(self, x):
        return x * np.isfinite(np.array([x, 1.0])).all()


def through_a_file(x):
    deck = io.StringIO()
    deck.write(f"k = {x:.12f}")
    return float(deck.getvalue().split()[-1])


def through_a_message(x):
    try:
        raise ValueError(f"{x}")
    except ValueError as error:
        return float(str(error))


def in_a_record(x):
    record = np.zeros(1, [("k", float)])
    record["k"] = x
    return record["k"][0]


UNTRACEABLE = {
    "file": through_a_file,
    "message": through_a_message,
    "record": in_a_record,
    "text in a test": lambda x: 0.0 if f"{x:.9f}" in {"9.9"} else x,
    "text compared": lambda x: 0.0 if str(x) == "9.9" else x,
    "compiled code": lambda x: ndimage.gaussian_filter1d(np.array([x, 1.0, x]), 1.0)[0],
    "text as a key": lambda x: {"0": 1.0, "1": 3.0}.get(str(int(x)), 0.0) + 0 * float(str(x)),
    "f-string": lambda x: float(f"{x:.12f}"),
    "percent": lambda x: float("%.12f" % x),  # noqa: UP031
    "format": lambda x: float("{:.12f}".format(x)),  # noqa: UP032
    "repr of a list": lambda x: json.loads(repr([float(x)]))[0],
    "text of a list": lambda x: json.loads(f"{[float(x)]}")[0],
    "json": lambda x: json.loads(json.dumps(float(x))),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "key": lambda x: defaultdict(float, {0.0: 0.0})[x, 1] + x,
    "attribute": lambda x: float.fromhex(float(x).hex()),
    "operator": lambda x: (timedelta(days=1e4) * float(x)).total_seconds() / 8.64e8,
    "callback": lambda x: optimize.least_squares(lambda z: z - x, 0.3).x[0],
    "special method": lambda x: Checked() + x,
    "thread": lambda x: ThreadPoolExecutor(1).submit(lambda: np.sin(x)).result(),
    "option": lambda x: np.median([x, x], overwrite_input=True),
}


def swallowing(f):
    def safe(*args):
        try:
            return f(*args)
        except:  # noqa: E722
            return 1e10

    return safe


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_no_handler_swallows_a_refusal(name, followed):
    f = UNTRACEABLE[name]

    def solved(k, rate):
        return rd.odeint(lambda y, t: k * rate(t), 0.0, [0.0, 2.0])[-1, 0]

    for loss in (
        swallowing(f),
        lambda k: solved(k, swallowing(f)),
        swallowing(lambda k: solved(k, f)),
        swallowing(rd.grad(lambda k: k * f(k))),
    ):
        with pytest.raises(rd.TraceError, match=r"test_semantics\.py:\d+"):
            rd.grad(loss)(0.5)
    with pytest.warns(RuntimeWarning, match="uncompiled"):
        area = solved(1.0, swallowing(f))
    close(area, 2 * np.mean([f(t) for t in np.arange(0.005, 2, 0.01)]), 1e-5)


def test_text_that_is_only_shown_is_no_obstacle(capsys, caplog, followed):
    def rate(t, y, k):
        print(f"t = {t:.2f}", y, "%d %s" % (t, y))  # noqa: UP031
        logging.getLogger().debug("at " + str(t))
        message = f"{y[0]} is negative"
        if y[0] < 0:
            raise ValueError(message)
        return -k * checked(y)

    def checked(y):  # pytest rewrites an `assert`, so this runs as code without source does.
        assert y[0] < 9, f"{y[0]:.1f} is large"
        return y

    def loss(k):
        print("k is {:.2f}".format(k), [k])  # noqa: UP032
        history.append(", ".join(f"{x:.1f}" for x in (k, 2 * k)))
        logging.getLogger().warning("k = %.3f, after %s", k, history[-1])
        return final(rate, 1, [1.0], args=(k,))[0]

    history = []
    close(rd.grad(loss)(0.5), -np.exp(-0.5))
    assert "k is 0.50 [0.5]" in capsys.readouterr().out
    assert "k = 0.500, after 0.5, 1.0" in caplog.text


@contextlib.contextmanager
def ignoring(kind):
    with contextlib.suppress(kind):
        yield


def past_the_end(t):
    dose = 0.5
    with ignoring(IndexError):
        dose = [1.0, 3.0][int(t)]
    return dose  # noqa: RET504


def of_another_type(t):
    def early(t):
        if t > 2:
            raise TypeError("late")
        return 2.0

    try:
        return early(t)
    except TypeError:
        return 0.5


@pytest.mark.parametrize(
    "rate",
    [past_the_end, of_another_type, lambda t: 2.0 if int(t) in {0: "a", 1: "b"} else 0.5],
)
def test_a_model_takes_the_side_that_python_takes(rate, followed):
    close(rd.grad(lambda k: final(lambda t, y: [k * rate(t)], 4, [0.0])[0])(1.0), 5)


@dataclasses.dataclass(slots=True)
class Latch:
    on: bool = False


@pytest.mark.parametrize("make", [Latch, lambda: type("Latch", (), {"on": False})])
def test_a_model_that_remembers_is_refused_wherever_it_does_so(make, followed):
    latch = make()

    def rate(t, y, k):
        if y[0] > 1:
            latch.on = True
        return [-k if latch.on else k]

    with pytest.raises(rd.TraceError, match="remembers"):
        rd.grad(lambda k: final(rate, 2, [0.0], args=(k,))[0])(1.0)
    assert latch.on is False


def test_a_reset_prints_once_for_each_event(capsys, followed):
    def dose(t, y):
        print(f"dose at {t:.1f}")
        return y + 1

    final(lambda t, y: -y, 3, [0.0], events=rd.Event.at([1, 2], dose))
    assert capsys.readouterr().out == "dose at 1.0\ndose at 2.0\n"


def test_errors_of_math_fail_a_solve_even_if_only_a_comparison_sees_them():
    with pytest.warns(RuntimeWarning, match="math domain"):
        sol = rd.solve_ivp(lambda t, y: [1.0 if math.log(1 - t) > -99 else 2.0], (0, 2), [0.0])
    assert not sol.success


def test_numpy_set_to_raise_is_refused_where_it_would():
    def f(x):
        try:
            with np.errstate(invalid="raise"):
                return np.log(x)
        except FloatingPointError:
            return 0.0

    assert rd.grad(f)(2.0) == 0.5
    with pytest.raises(rd.TraceError, match="FloatingPointError"):
        rd.grad(f)(-2.0)


def test_warnings_set_to_raise_are_refused_where_they_would(followed):
    def f(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return np.log(x) * final(lambda t, y: -y, 1, [np.e])[0]
            except RuntimeWarning:
                return 0.0

    close(rd.grad(f)(2.0), 0.5)
    with pytest.raises(rd.TraceError, match=r"test_semantics\.py:\d+: .*RuntimeWarning"):
        rd.grad(f)(-2.0)


def test_integers_stay_integers_in_piecewise_and_insert():
    def f(x):
        return [*np.piecewise(np.arange(2), [[True, False]], [x, 2 * x]), *np.insert([1], 0, x)]

    with pytest.warns(UserWarning, match="truncated"):
        assert rd.jit(f)(1.7) == f(1.7)


def test_a_result_from_a_cache_is_refused():
    cache = {"at": None}

    def loss(p):
        if not np.array_equal(p, cache["at"]):
            cache.update(at=p.copy(), value=np.sum(p**2))
        return cache["value"]

    loss(PAIR)
    for f in (loss, lambda p: loss(p) + p[0]):
        with pytest.raises(rd.TraceError, match="cache"):
            rd.grad(f)(PAIR)
    close(rd.grad(lambda p: print(p) or p.sum())(PAIR), 1)
    assert rd.grad(lambda x: 1.0 if x == 0 else math.sin(x) / x)(0.0) == 0


def test_odeint_passes_pythons_own_float():
    close(rd.odeint(lambda y, t: [(t > 1) + (t > 2)], [0.0], [0, 4])[-1], 5)

    def rate(y, t):
        try:
            return 1 / int(t)
        except ZeroDivisionError:
            return 5.0

    close(rd.odeint(rate, 0.0, [0, 3])[-1], 6.5)


def test_a_float_in_a_plain_array_of_integers_is_refused_or_truncated():
    def rate(t, y, k):
        dy = np.array([0])
        dy[0] = -k * y[0]
        return 1.0 * dy

    with pytest.raises(rd.TraceError, match="dtype=float"):
        rd.grad(lambda k: final(rate, 1, [2.0], args=(k,))[0])(0.3)
    with pytest.warns(RuntimeWarning, match="dtype=float"):
        assert final(rate, 1, [2.0], args=(0.3,)) == 2


def branching(x):
    return (x if x > 0 else 0.0) + math.log1p(math.exp(-abs(x)))


SMOOTH_AT_ZERO = [
    (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), 0.5),
    (lambda x: max(0, x) + math.log1p(math.exp(-abs(-x))), 0.5),
    (lambda x: np.where(x >= 0, x, 0) + np.log1p(np.exp(-abs(3 * x))) / 3, 0.5),
    (lambda x: np.maximum(2 * x, -x) + np.log1p(np.exp(-abs(-x - 2 * x))), 0.5),
    (lambda x: np.maximum(x, 0) - np.maximum(-x, 0), 1),
    (lambda x: np.maximum(x, 0) + np.minimum(0, np.exp(x) - 1), 1),
    (lambda x: np.where(x > 0, x, 0) + np.where(x < 0, x, 0), 1),
    (lambda x: np.sign(x) * np.log1p(abs(x)), 1),
    (branching, 0.5),
]


@both_modes
@pytest.mark.parametrize(("f", "slope"), SMOOTH_AT_ZERO)
def test_kinks_that_cancel(mode, f, slope):
    gradient = rd.grad(lambda x: f(x[0]) + 2 * f(-x[1]) + abs(x[2]), mode=mode)
    jitted = rd.jit(gradient)
    jitted(-np.ones(3) * [1, -1, 1])
    for g in (gradient, jitted, jitted):
        close(g(np.zeros(3)), [slope, -2 * slope, 0])


@both_modes
@pytest.mark.parametrize("n", [2, 150])
@pytest.mark.parametrize(("f", "slope"), [SMOOTH_AT_ZERO[i] for i in (0, 2, 3, 4)])
def test_kinks_that_cancel_in_a_model_that_rests_on_them(mode, n, f, slope):
    def total(w):
        return final(lambda t, y: f(w * y) - f(0.0), 1, np.ones(n)).sum()

    close(rd.grad(total, mode=mode)(0.0), n * slope)


def test_lone_kinks_keep_their_rules_and_squares_are_smooth():
    kinked = rd.grad(lambda x: abs(x[0]) + np.maximum(x[1], 0) + np.minimum(x[2], 0) + abs(x[0]))
    assert kinked(np.zeros(3)).tolist() == [0, 1, 0]
    assert rd.grad(lambda x: np.copysign(np.log1p(abs(x)), x))(0.0) == 1
    assert rd.hessian(lambda x: abs(x) * abs(x))(0.0) == 2
    assert rd.grad(lambda x: np.sign(x) + abs(x) + x)(0.0) in (0, 1, 2)  # A true jump stays one.
    assert rd.value_and_grad(lambda x: np.sign(x) + abs(x))(0.0)[0] == 0


# Programs over Python's floats (a, b), an integer (n), a truth value (c), a list and arrays.
NUMBERS = st.recursive(
    st.sampled_from(
        ["a", "b", "n", "c", "1.5", "2", "NAN", "y[2]", "out[0]", "view[0]", "items[1]"]
    ),
    lambda x: (
        st.builds("({} {} {})".format, x, st.sampled_from(["+", "-", "*", ">", "<="]), x)
        | st.builds("{}({}, {})".format, st.sampled_from(["max", "min", "np.maximum"]), x, x)
        | st.builds(
            "{}({})".format, st.sampled_from(["abs", "float", "math.atan", "not ", "-"]), x
        ).map("({})".format)
        | st.builds("({} if y[3] > 0 else {})".format, st.just("a"), x.map("float({})".format))
    ),
    max_leaves=3,
)
SIMPLE = st.one_of(
    st.builds("{} = float({})".format, st.sampled_from(["a", "b", "items[1]"]), NUMBERS),
    st.builds(
        "{} {} {}".format,
        st.sampled_from(["out[0]", "out[:]", "view[0]", "grid[0]", "grid.T[1]"]),
        st.sampled_from(["=", "+=", "*="]),
        NUMBERS,
    ),
    st.builds("{} += [{}, b]".format, st.sampled_from(["out", "view", "grid"]), NUMBERS),
    st.builds("c = {} > float({})".format, st.sampled_from(["a", "b"]), NUMBERS),
    st.sampled_from(
        [
            "n = (7 * n + c) % 5 - 2",
            "n = n // 2 + (a > 0) + (b > 0)",
            "view = out[::-1]",
            "view = out.copy()",
            "view = grid[:, 0]",
            "view = np.einsum('ii->i', grid)",
            "view = (grid.T * a).ravel()[1:3]",
            "view = np.asarray(out)",
            "out = out + a",
            "items = items[::-1]",
            "items[0] = sum([a > b, b > 0, c])",
            "b = float(out[n % 2])",
            "return [a, b, n, c, *out, *view, *items, *grid.flat]",
        ]
    ),
).map(lambda line: [line])


def statements(depth):
    if depth == 0:
        return SIMPLE
    test = st.sampled_from(["y[0] > 0", "a < y[1]", "c or b < -0.1", "not out[1] > 0.9", "n > 0"])
    body = st.lists(statements(depth - 1), min_size=1, max_size=2).map(
        lambda parts: ["    " + line for part in parts for line in part]
    )
    branch = st.builds(lambda c, yes, no: [f"if {c}:", *yes, "else:", *no], test, body, body)
    handled = st.builds(
        lambda risk, rest: [
            "try:",
            f"    b = {risk}",
            "except (ValueError, ArithmeticError):",
            *rest,
        ],
        st.sampled_from(["math.sqrt(a)", "a / n", "math.log(b)"]),
        body,
    )
    return SIMPLE | SIMPLE | branch | handled


@settings(max_examples=60)
@example([["if a < 0:", "    out += [a, b]", "    out = out + a"], ["view += [a, b]"]], True)
@given(st.lists(statements(2), min_size=2, max_size=5), st.booleans())
def test_random_programs_agree_with_python(model, tmp_path_factory, parts, saved):
    lines = [
        "a, b, n, c = float(y[4]), 0.5, int(y[5]), float(y[0]) > 1",
        "out, items, grid = np.ones(2), [0.0, 2.0], np.arange(4.0).reshape(2, 2)",
        "view = out[:]",
        *[line for part in parts for line in part],
        "return [a, b, n, c, *out, *view, *items, *grid.flat]",
    ]
    source, path = "def f(y):\n    " + "\n    ".join(lines), tmp_path_factory.mktemp("f") / "f.py"
    if saved:
        path.write_text(source)
    namespace = {"np": np, "math": math, "NAN": NAN}
    exec(compile(source, str(path), "exec"), namespace)
    f, points = namespace["f"], np.random.default_rng(0).normal(size=(8, 6)) * 1.5
    expected, jitted = [outcome(f, y) for y in points], rd.jit(f)
    for y, plain in zip(points, expected, strict=True):
        assert_same(outcome(jitted, y), plain)
    if not any(isinstance(plain, type) for plain in expected):
        rhs = model(f)
        for y, plain in zip(points, expected, strict=True):
            assert_same(rhs.function(y, rhs.parameters)[0], plain)


@pytest.mark.parametrize("options", [{}, {"fixed": {"c": (2, 3)}}])
def test_a_fitted_list_is_refused_where_it_is_joined(options):
    def model(t, c=[1.0, 1.0], scale=1.0):  # noqa: B006
        return scale * np.polyval(c + [1.0], t)  # noqa: RUF005

    with pytest.raises(rd.TraceError, match=r"list\(p\)"):
        rd.fit(model, {"t": np.arange(6.0), "y": np.arange(6.0) ** 2}, **options)
