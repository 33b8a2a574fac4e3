"""Replays, nodes and vectors of passes give what running each statement gives, with less work."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from physika_support import agree, work

import retrodict as rd


def test_a_changed_global_is_an_input_and_a_changed_count_a_new_trace(load):
    p = agree(load, """
        def loss(θ: ℝ): ℝ:
            total = 0
            for k:ℕ(n):
                total += (θ * data[k] - shift) ** 2
            return total
        data = [1, 2, 3]
        found = zeros(24)
        for e:ℕ(24):
            shift = e / 2
            data[0] = e
            n = 2.0
            if e > 11:
                n = 3.0
            found[e] = grad(loss, 1.0)
        """)  # fmt: skip
    rows = [np.array([e, 2, 3][: 2 + (e > 11)]) for e in range(24)]
    assert p.found == pytest.approx([2 * (d - e / 2) @ d for e, d in enumerate(rows)])
    assert work(p) == (2, 22)


def test_a_branch_that_flips_is_traced_once_each_way(load):
    p = agree(load, """
        def f(x: ℝ): ℝ:
            if x > 0:
                return x ** 2
            return 3 * x
        found = for k:ℕ(20) → grad(f, cos(k))
        """)  # fmt: skip
    x = np.cos(np.arange(20))
    assert p.found == pytest.approx(np.where(x > 0, 2 * x, 3))
    assert work(p) == (2, 18)


PROGRAMS = {
    "stores into arguments, globals and views": """
        def push(a: ℝ[n], b: ℝ[m], s: ℝ): ℝ[n]:
            for k:ℕ(2):
                a[k] = a[k] + s * b[k]
                log[0] += b[1]
            return a
        def head(a: ℝ[n]): ℝ[2]:
            for k:ℕ(2):
                a[k] = a[k] * 0.9
            return a[:2]
        def f(s: ℝ): ℝ:
            w = v * s
            for k:ℕ(7):
                same = push(w[1:], w, s)
                same[0] = same[0] / 2
            return sum(push(w, w, s)) + log[0]
        log = [0]
        v = [1, 2, 3]
        u = [1, 1, 1]
        g = 0
        for e:ℕ(10):
            r = push(v, u, 0.1)
            r[2] += 1
            r = push(u, u, 0.01)
            r = push(u[1:], u, 0.01)
            h = head(v)
            h[0] += 1
            g += grad(f, 0.1 + e / 100)
        """,
    "a spiking neuron, whose branches move in each epoch": """
        def loss(I: ℝ): ℝ:
            v = -65.0
            u = -13.0
            spikes = 0
            trace = [v]
            for k:ℕ(60):
                drive = 0
                if k * 0.5 > 2:
                    drive = I
                v = v + 0.5 * (0.04 * v ** 2 + 5 * v + 140 - u + drive)
                u = u + 0.5 * 0.02 * (0.2 * v - u)
                if v >= 30:
                    v = -65.0
                    u = u + 8
                    spikes += 1
                trace = append(trace, v)
            return mean(trace) + spikes
        found = for e:ℕ(9) → [loss(5.0 + 3 * e), grad(loss, 5.0 + 3 * e)]
        """,
    "a wave, with two levels that swap": """
        def solve(c: ℝ[n]): ℝ[n]:
            u = start
            old = start
            t = 0
            for k:ℕ(30):
                new = 2 * u - old + c * (roll(u, 1) - 2 * u + roll(u, -1)) + 0.01 * sqrt(t) * sin(k)
                old = u
                u = new
                t += 0.1
            return u + old + new + t + k
        def loss(c: ℝ[n]): ℝ:
            return sum(solve(c) ** 2)
        def along(s: ℝ): ℝ:
            return sum(grad(loss, s * c))
        def both(s: ℝ[2]): ℝ:
            return sum(grad(loss, s[0] * c + s[1]))
        def one(s: ℝ): ℝ:
            return loss(s * c)
        def slope(s: ℝ): ℝ:
            return grad(one, s)
        start = for k:ℕ(40) → exp(-(k - 20) ** 2 / 9)
        c = 0.2 + zeros(40)
        J = grad(solve, c)
        second = [grad(along, 1), sum(grad(both, [1, 0])), grad(slope, 1)]
        for e:ℕ(9):
            c = c - 1e-6 * grad(loss, c)
        """,
    "a grid that is updated in place, cell by cell": """
        def solve(p: ℝ[2]): ℝ[n, n]:
            T = for r:ℕ(n) → for c:ℕ(n) → r * c * p[1]
            F = zeros(n, n)
            for step:ℕ(8):
                for r:ℕ(1, n - 1):
                    for c:ℕ(1, n - 1):
                        F[r, c] = T[r - 1, c] ** 2 / 90 + T[r][c + 1] - 2 * T[r, c]
                T[:, :] = T + p[0] * F
                for c:ℕ(1, n):
                    T[0, c] = T[0, c - 1] + p[0]
            return T
        def loss(p: ℝ[2]): ℝ:
            return sum(solve(p) ** 2)
        n: ℝ = 7.0
        p = [0.1, 1]
        for e:ℕ(9):
            p = p - 1e-7 * grad(loss, p)
        """,
    "elimination with pivots, which depend on values": """
        def gauss(A0: ℝ[n, n], b0: ℝ[n]): ℝ[n]:
            A = A0 * 1
            b = b0 * 1
            n = len(b)
            for c:ℕ(n):
                best = c
                for r:ℕ(c, n):
                    if abs(A[r, c]) > abs(A[best, c]):
                        best = r
                for k:ℕ(n):
                    t = A[c, k]
                    A[c, k] = A[best, k]
                    A[best, k] = t
                b[c], b[best] = b[best], b[c]
                for r:ℕ(c + 1, n):
                    m = A[r, c] / A[c, c]
                    A[r] = A[r] - m * A[c]
                    b[r] = b[r] - m * b[c]
            for j:ℕ(n):
                r = n - 1 - j
                for k:ℕ(r + 1, n):
                    b[r] = b[r] - A[r, k] * b[k]
                b[r] = b[r] / A[r, r]
            return b
        def matrix(s: ℝ): ℝ[n, n]:
            return for r:ℕ(5) → for c:ℕ(5) → sin(s * (r + 1) * (c + 2) + r * r)
        def own(s: ℝ): ℝ[n]:
            return gauss(matrix(s), [1, 2, 3, 4, 5])
        def given(s: ℝ): ℝ[n]:
            return solve(matrix(s), [1, 2, 3, 4, 5])
        for e:ℕ(1, 9):
            error = grad(own, e / 3) - grad(given, e / 3) + own(e / 3) - given(e / 3)
        """,
    "instances that change and are made": """
        class Ball:
            x: ℝ[2]
            hits: ℕ
            def move(g: ℝ):
                for k:ℕ(3):
                    this.x = this.x + 0.1 * [this.x[1], -g]
                    if this.x[0] < 0:
                        this.x[1] = abs(this.x[1])
                        this.hits += 1
            def twin() → Ball:
                return Ball(for k → 1 * x[k], hits)
        def height(g: ℝ): ℝ:
            other = ball.twin()
            for k:ℕ(8):
                other.move(g)
            return other.x[0]
        ball = Ball([1, 0], 0)
        total = 0
        for e:ℕ(12):
            ball.move(9.8)
            total += grad(height, 9.0)
        x = ball.x
        hits = ball.hits
        """,
    "a complex field, by Fourier steps": """
        def loss(p: ℝ[2]): ℝ:
            ψ: ℂ[n] = exp(-x ** 2)
            for k:ℕ(8):
                ψ = ifft(exp(-i * p[0] * x ** 2) * fft(ψ * exp(i * p[1] * x)))
            return sum(x * abs(ψ) ** 2)
        x = linspace(-2, 2, 12)
        p = [0.1, 0.2]
        for e:ℕ(9):
            p = p - 1e-3 * grad(loss, p)
        """,
    "a network, with products too large to expand": """
        def loss(W: ℝ[n, n]): ℝ:
            h = X
            for k:ℕ(6):
                h = tanh(h @ W)
            return mean(h ** 2)
        X = for r:ℕ(24) → for c:ℕ(24) → sin(r * c)
        W = 0.3 * X
        for e:ℕ(8):
            W = W - 0.1 * grad(loss, W)
        """,
    "a loop that reads tables and records its path": """
        def longer(v: ℝ[m], x: ℝ): ℝ[n]:
            w = for k:ℕ(len(v) + 1) → 0
            w[:-1] = v
            w[-1] = x
            return w
        def path(p: ℝ[3]): ℝ[m]:
            force = for k:ℕ(13) → p[2] * [sin(k), k / 9]
            frames = zeros(12, 2)
            times = [0]
            sizes = [0]
            u = [p[0], 1]
            misfit = 0
            for k:ℕ(12):
                u = u + 0.1 * (force[k + 1] - p[1] * u ** 3)
                frames[k] = u
                u[0] = u[0] + data[k, 1]
                if u[1] < data[k, 0]:
                    u = u * p[1]
                misfit += (u[1] - data[k][0]) ** 2
                times = append(times, k)
                sizes = longer(sizes, sum(u * u))
            return concat(frames[:, 0], frames[3], times, sizes, [misfit + k])
        def loss(p: ℝ[3]): ℝ:
            return sum(sin(path(p)))
        def slope(p: ℝ[3]): ℝ[3]:
            return grad(loss, p)
        def along(p: ℝ[3]): ℝ:
            return sum(slope(p) ** 2)
        def shared(s: ℝ): ℝ:
            a = for k:ℕ(12) → s * k
            b = a
            total = 0
            for k:ℕ(11):
                total = total * s + b[k]
                a[k + 1] = total
            return total
        data = for k:ℕ(12) → [1 + cos(k) / 5, k / 50]
        p = [0.5, 0.9, 0.3]
        J = grad(path, p)
        H = grad(slope, p)
        twice = grad(along, p)
        aliased = grad(shared, 0.5)
        slopes = for e:ℕ(9) → slope(p + e / 20)
        """,
    "recurrences in arrays that are filled step by step": """
        def path(p: ℝ[2]): ℝ[n]:
            fade = 1.0
            S = ones(41)
            Y = ones(41, 2)
            rows = ones(41, 2)
            for k:ℕ(1, 41):
                S[k] = S[k - 1] - 0.1 * p[0] * S[k - 1] * Y[k - 1, 0]
                Y[k, 0] = Y[k - 1, 0] + 0.1 * (S[k] - p[1] * Y[k - 1, 1])
                Y[k, 1] = sin(Y[k, 0]) * p[1]
                if S[k] < 0.5:
                    fade = fade * 0.99
                rows[k] = rows[k - 1] * cos(p) * fade + S[k - 1]
            return concat(S, Y[:, 1], rows[:, 0])
        def loss(p: ℝ[2]): ℝ:
            return sum(path(p) ** 2)
        J = grad(path, [0.3, 0.7])
        g = grad(loss, [0.4, 0.6])
        """,
    "references that a loop swaps stay references": """
        def f(x: ℝ): ℝ:
            whole = for k:ℕ(40) → k * x
            a = whole[:20]
            b = whole[20:]
            u = a * 2
            for k:ℕ(41):
                x = x / 2 + sum(sin(a))
                a, b = b, a
            for k:ℕ(41):
                first = u
                second = u
                u = sin(u)
            b[1] = x
            first[0] = x
            return sum(whole ** 2) + sum(second)
        g = grad(f, 0.3)
        """,
    "a side that is not taken would give NaN": """
        def root(x: ℝ): ℝ:
            if x <= 0:
                return 0
            return sqrt(x) + log(x) * x - x * x / 3 + 1 / (1 + x)
        def loss(p: ℝ[2]): ℝ:
            total = 0
            for k:ℕ(20):
                total = total / 2 + root(p[0] * sin(k * p[1]))
            j = 1
            for k:ℕ(20):
                total += root(cos(k + p[1])) * p[j]
                j = 1 - j
            return total
        slopes = for e:ℕ(9) → grad(loss, [1, 1 + e / 3])
        """,
    "integers stay exact": """
        def f(x: ℝ): ℝ:
            big = 1
            count = 0
            for k:ℕ(1, 40):
                big = big * 3 + 1
                count += k
                x = x * 0.99
            return x * (big - (3 ** 40 - 1) / 2 + count) + x * (big + 1 - big)
        def squares(n: ℕ): ℕ:
            total = 0
            for k:ℕ(n):
                last = k ** 2
                total += last * k ** 9
            return total + last
        g = grad(f, 1.0)
        small = squares(20)
        large = squares(100)
        """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_shortcuts_change_nothing(load, name):
    p = agree(load, PROGRAMS[name])
    assert np.abs(p.numbers().get("error", 0)).max() < 1e-8


def test_branches_that_move_in_each_epoch_need_no_new_trace(load):
    text = PROGRAMS["a spiking neuron, whose branches move in each epoch"].partition("found")[0]
    text = text.replace("spikes = 0", "spikes = 0.0")  # An integer would select a trace.
    counts = []
    for epochs in (10, 30):
        p = load(f"{text}for e:ℕ({epochs}):\n            g = grad(loss, 10.0 + e)")
        counts.append(work(p)[0])
    assert counts[0] == counts[1] <= 8


@pytest.mark.parametrize("start", ["a wave", "a loop that reads", "recurrences", "a network"])
def test_these_loops_are_one_node(load, start):
    (text,) = [text for name, text in PROGRAMS.items() if name.startswith(start)]
    loops = [loop for u in load(text)._machine.units for loop in getattr(u, "loops", {}).values()]
    assert any(loop.body.loops for loop in loops if loop)


def test_gradients_of_a_loop_pass_the_taylor_test(load):
    p = load(PROGRAMS["a wave, with two levels that swap"])
    assert rd.check_grad(p.loss, p.c).ok
    tabled = load(PROGRAMS["a loop that reads tables and records its path"])
    assert rd.check_grad(tabled.along, tabled.p).ok
    assert rd.check_grad(p.both, np.array([1.0, 0.0])).ok


def test_a_replay_still_reports_a_division_by_zero(fault):
    text = (
        "def f(x: R): R:\n  for k:N(2):\n    y = 1 / x\n  return y\nfor e:N(20):\n  z = f(e - 15.0)"
    )
    assert "program.phyk:3: Division by zero" in fault(text)


INDICES = st.sampled_from(["k", "k", "k", "k + 1", "k - 1", "n - k", "0", "k / 2"])
ELEMENTS = st.builds("{}[{}]".format, st.sampled_from("abc"), INDICES)
TERMS = st.recursive(
    ELEMENTS | st.sampled_from(["k", "t", "u", "x", "2", "0.5", "len(a)", "sum(b)", "b[1]"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner).map("sin({})".format)
        | st.builds("({} {} {})".format, inner, st.sampled_from("+-"), inner).map("{} / 3".format)
        | inner.map("ramp({})".format)
    ),
    max_leaves=4,
)
SIMPLE = st.one_of(
    st.builds(
        "{} {} {}".format, ELEMENTS | st.sampled_from("tu"), st.sampled_from(["=", "+="]), TERMS
    ),
    st.builds(
        "{} = {}".format,
        st.sampled_from("abc"),
        st.sampled_from(["a", "b", "sin(a) * x", "(b + c) / 2"]),
    ),
    st.builds("{} = for k:ℕ(1, n) → {}".format, st.just("d"), TERMS),
)
CONDITIONS = st.builds(
    "{} {} {}".format,
    st.just("k") | TERMS,
    st.sampled_from(["<", ">=", "=="]),
    st.sampled_from(["3", "0.123", "x"]),
)
STATEMENTS = SIMPLE | st.builds(
    "if {}:\n            {}\n        else:\n            {}".format, CONDITIONS, SIMPLE, SIMPLE
)


@settings(max_examples=25)
@given(st.lists(STATEMENTS, min_size=1, max_size=4), st.sampled_from(["a", "a * 2"]))
def test_any_loop_agrees(tmp_path_factory, statements, second):
    def load(text):
        (path := tmp_path_factory.getbasetemp() / "loop.phyk").write_text(text, "utf-8")
        return rd.physika.load(path)

    body = "\n        ".join(statements)
    agree(load, f"""
def ramp(x: ℝ): ℝ:
    if x > 0.31:
        return x / 2
    return 0.0
def f(x: ℝ): ℝ:
    a = for k:ℕ(n + 1) → cos(k * x)
    b = {second}
    c = a + x
    d = a
    t = 0
    u = x
    for k:ℕ(1, n):
        {body}
    return sum(a) + 2 * sum(b) + 3 * sum(c) + sum(d) + t + 5 * u + k
n = 9
slopes = for e:ℕ(3) → grad(f, 0.7 + e / 7)
n = 50
values = for e:ℕ(2) → f(0.7 + e / 7)
""")  # fmt: skip
