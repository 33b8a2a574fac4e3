"""The core of the language, rule by rule."""

import math

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("expression", "line"),
    [
        ("3", "3 ∈ ℝ"),
        ("1e-8", "1e-08 ∈ ℝ"),
        ("2E+3", "2000.0 ∈ ℝ"),
        ("7 / 2", "3.5 ∈ ℝ"),
        ("2 ** 100", f"{2**100} ∈ ℝ"),
        ("2 ** 3 ** 2", "512 ∈ ℝ"),
        ("2 ** -1", "0.5 ∈ ℝ"),
        ("10 - 4 - 3", "3 ∈ ℝ"),
        ("8 / 4 * 2", "4.0 ∈ ℝ"),
        ("- -3", "3 ∈ ℝ"),
        ("(0 - 8) ** 0.5", "nan ∈ ℝ"),
        ("[0.5, 2]", "[0.5, 2.0] ∈ ℝ[2]"),
        ("[[1.0, 2.0],\n\n  # a row\n [3.0, 4.0]]", "[[1.0, 2.0], [3.0, 4.0]] ∈ ℝ[2,2]"),
        ("[[4.0]]", "4.0 ∈ ℝ"),
        ("[]", "[] ∈ ℝ[0]"),
        ("[1, 2] @ [3, 4]", "11.0 ∈ ℝ"),
        ("[1, 2] @ [[1, 0], [1, 1]]", "[3.0, 2.0] ∈ ℝ[2]"),
        ("2 * [1, 2] - 1", "[1.0, 3.0] ∈ ℝ[2]"),
        ("for k:ℕ(3) → k * 2 + 1", "[1.0, 3.0, 5.0] ∈ ℝ[3]"),
        ("for r: N(2) -> for c:\\mathbb{N}(2) → r + c", "[[0.0, 1.0], [1.0, 2.0]] ∈ ℝ[2,2]"),
        ("sum(for k:ℕ(2.9) → k + 1)", "3.0 ∈ ℝ"),
        ("roll([1, 2, 3], 1)", "[3.0, 1.0, 2.0] ∈ ℝ[3]"),
        ("roll([[1, 2], [3, 4]], 1)", "[[4.0, 1.0], [2.0, 3.0]] ∈ ℝ[2,2]"),
        ("roll([[1, 2, 3], [4, 5, 6]], -1, 1)", "[[2.0, 3.0, 1.0], [5.0, 6.0, 4.0]] ∈ ℝ[2,3]"),
        ("concat([1], [2, 3], [4])", "[1.0, 2.0, 3.0, 4.0] ∈ ℝ[4]"),
        ("len(zeros(3, 2))", "3 ∈ ℝ"),
        ("mean([[1, 2], [3, 6]])", "3.0 ∈ ℝ"),
        ("abs(-3)", "3.0 ∈ ℝ"),
        ("atan2(1, 0) / π", "0.5 ∈ ℝ"),
        ("linspace(1, 2, 3)", "[1.0, 1.5, 2.0] ∈ ℝ[3]"),
        ("append([1], 2)", "[1.0, 2.0] ∈ ℝ[2]"),
        ("append([[1, 2]], [3, 4])", "[[1.0, 2.0], [3.0, 4.0]] ∈ ℝ[2,2]"),
        ("solve([[2, 0], [0, 4]], [2, 2])", "[1.0, 0.5] ∈ ℝ[2]"),
        ("max([1, 5, 2]) + min(1, 2)", "6.0 ∈ ℝ"),
        ("i * i", "(-1+0j) ∈ ℂ"),
        ("print(1)", "1 ∈ ℝ"),
    ],
)
def test_what_an_expression_prints(printed, expression, line):
    assert printed(expression) == [line]


def test_only_unindented_expressions_and_print_write(printed):
    assert printed("""
        def f(x: ℝ): ℝ:
            x + 1
            print(x)
            return 2 * x
        for k:ℕ(2)
            f(k)
        if 1 < 2:
            7
        f(5)
        """) == ["0 ∈ ℝ", "1 ∈ ℝ", "5 ∈ ℝ", "10 ∈ ℝ"]


def test_names_and_type_spellings(load):
    p = load(r"""
        Δx: R = 1
        ε_s2: \R = 2
        ϵ_s2: \mathbb{R} = 3
        ℏ: Z = 4.9
        Nx: \N = 5.5
        R_out: ℝ[+2, -1] = [[6], [7]]
        λ1 = -ℏ
        down: ℤ = -2.7
        lambda = 8
        """)
    assert p.numbers().keys() == {"Δx", "ε_s2", "ϵ_s2", "ℏ", "Nx", "R_out", "λ1", "down", "lambda"}
    assert [p[name] for name in ("ε_s2", "ϵ_s2", "ℏ", "Nx", "down")] == [2, 3, 4, 5.5, -2]


def test_only_the_top_level_truncates(load):
    p = load("""
        def f(x: ℤ): ℤ:
            y: ℤ = x
            return y
        a = f(2.5)
        v: ℤ[2] = [1.5, -1.5]
        """)
    assert (p.a, p.v.tolist()) == (2.5, [1, -1])


def test_annotations_are_no_constraints(load):
    p = load("""
        m = 100
        a: ℝ[1] = [0.0]
        for k:ℕ(3):
            a = concat(a, [k])
        b: ℝ[m] = a
        A = [[1, 2], [3, 4]]
        row: ℝ = 0
        row = A[1]
        other: ℝ = A[0]
        unknown = zeros(2, 2)
        third: ℝ = unknown[0]
        third[1] = other[1]
        picked = [row[1.7], row[-1], A[0][1], A[1, -2], row[-0.5]]
        """)
    assert (len(p.b), p.m, p.picked.tolist()) == (4, 100, [4, 4, 2, 3, 3])


def test_several_at_once(load):
    p = load("""
        a, b: ℝ = 1.0, 2.0
        c: ℝ, d: ℝ[2] = 3.0, [4, 5]
        e, f = d
        a, b = b, a
        d[0], d[1] = d[1], d[0]
        """)
    assert (p.a, p.b, p.c, p.e, p.f, p.d.tolist()) == (2, 1, 3, 4, 5, [5, 4])


def test_slices(load):
    p = load("""
        n: ℝ = 4.0
        A = for r:ℕ(4) → for c:ℕ(4) → 10 * r + c
        part = A[1:-1, :n-2] * 1
        column = A[:, 3] * 1
        A[2:, n/2:] = 0
        A[0][1:3] = [7, 8]
        A[1] = A[0] + 1
        A[3, 0] += 0.5
        """)
    assert p.part.tolist() == [[10, 11], [20, 21]]
    assert p.column.tolist() == [3, 13, 23, 33]
    assert p.A.tolist() == [[0, 7, 8, 3], [1, 8, 9, 4], [20, 21, 0, 0], [30.5, 31, 0, 0]]


def test_loops(load):
    p = load("""
        n = 3
        count = 0
        for k:ℕ(1, n + 0.9):
            n = 100
            count += k
        short = [1, 2]
        long = [1, 2, 3, 4]
        A = [[1, 2], [3, 4], [5, 6]]
        passes = 0
        for j:
            skipped = long[j + 1] + A[j, 0]
            unused = short[j]
            also = long[j]
            passes += 1
        j = 7
        doubled = for j → 2 * long[j]
        for i:ℕ(2):
            real_i = i
        unit = i
        """)
    assert (p.count, p.k, p.passes, p.j, p.real_i, p.unit) == (3, 2, 2, 7, 1, 1j)
    assert p.doubled.tolist() == [2, 4, 6, 8]


def test_functions(load):
    p = load("""
        early = twice(2)
        def twice(x: ℝ): ℝ:
            return 0
        def twice(x: ℝ): ℝ:
          return 2 * x
        def factorial(n: ℕ): ℕ:
                if n <= 1:
                        return 1
                return n * factorial(n - 1)
        def find(v: ℝ[n], wanted: ℝ): ℝ:
            for k:
                if v[k] == wanted:
                    return k
            return -1
        def scaled(len: ℝ, v: ℝ[n]): ℝ:
            sum = sum(v)
            early = 0
            return scale * len * len(v) + sum
        def depth(n: ℝ): ℝ:
            if n == 0:
                return 0
            else:
                return 1 + depth(n - 1)
        def apply(f: ℝ → ℝ, x: ℝ): ℝ:
            return f(f(x))
        scale = 1
        first = scaled(2, [1, 2, 3])
        scale = 10
        results = [first, scaled(2, [1, 2, 3]), find([5, 6], 6), depth(2000), apply(twice, 1)]
        big = factorial(25)
        """)
    assert (p.early, p.results.tolist()) == (4, [12, 66, 1, 2000, 4])
    assert p.big == math.factorial(25)


def test_a_programs_own_definition_wins(load):
    p = load("""
        def tanh(x: ℝ): ℝ:
            return 7
        def linspace(n: ℝ): ℝ:
            return 8
        def plot_trajectories(a: ℝ): ℝ:
            return 9
        def circle(r: ℝ): ℝ:
            return π * r
        π: ℝ = 3
        v = [tanh(1), linspace(1), plot_trajectories(1), circle(1)]
        """)
    assert p.v.tolist() == [7, 8, 9, 3]


def test_arrays_are_references(load):
    p = load("""
        def poke(v: ℝ[n]): ℝ:
            v[0] = 9
            shared[1] = 8
            v += 100
            return 0
        shared = [0, 0]
        a = [1, 2, 3]
        b = a
        b[1] = 5
        ignored = poke(a)
        tail = a[1:]
        tail[1] = 6
        c = a
        c += 1
        A = [a, a]
        row = A[0]
        row[0] = -1
        """)
    assert (p.a.tolist(), p.b.tolist(), p.c.tolist()) == ([9, 5, 6], [9, 5, 6], [10, 6, 7])
    assert (p.shared.tolist(), p.A[:, 0].tolist()) == ([0, 8], [-1, 9])


def test_three_forms_of_grad(load):
    p = load("""
        def cube(x: ℝ): ℝ:
            return x ** 3
        def mix(a: ℝ, b: ℝ, c: ℝ): ℝ:
            return a * b * c + x
        x: ℝ = 2
        one = grad(cube, 1 + 2)
        two = grad(mix(x, 2 * x, x), x)
        y = cube(x) + mix(x, 2 * x, x)
        three = grad(y, x)
        again = grad(three, x)
        inline = grad(cube(2 * x), x)
        """)
    assert (p.one, p.two, p.three, p.again, p.inline) == (27, 16, 37, 36, 96)


def test_shapes_of_derivatives(load):
    p = load("""
        def pair(v: ℝ[3]): ℝ[2]:
            return [v[0] * v[1], v[2] ** 2]
        def single(v: ℝ[3]): ℝ[1]:
            return [sum(v * v)]
        def line(s: ℝ): ℝ[2]:
            return [s, abs(s)]
        def square(A: ℝ[2, 2]): ℝ[2, 2]:
            return A @ A
        v = [1, 2, 3]
        J = grad(pair, v)
        g = grad(single(v), v)
        d = grad(line, 0)
        T = grad(square, [[1, 2], [3, 4]])
        """)
    assert (p.J.tolist(), p.g.tolist(), p.d.tolist()) == ([[2, 1, 0], [0, 0, 6]], [2, 4, 6], [1, 0])
    A, one = np.array([[1, 2], [3, 4]]), np.eye(2)
    assert pytest.approx(np.einsum("ik,lj->ijkl", one, A) + np.einsum("ik,jl->ijkl", A, one)) == p.T


def test_form_three_inside_functions(load):
    p = load("""
        def force(q: ℝ[2], k: ℝ): ℝ[2]:
            energy = k * sum(q ** 4)
            return -grad(energy, q)
        def push(k: ℝ): ℝ:
            return sum(force([1, 2] * k, k))
        def slope(y: ℝ, by: ℝ): ℝ:
            return grad(y, by)
        def curvature(x: ℝ): ℝ:
            y = sin(x)
            return grad(y, x)
        t: ℝ = 3
        found = [push(2), grad(push, 2), slope(t * t, t), grad(curvature, 1)]
        """)
    assert p.found == pytest.approx([-36 * 2**4, -36 * 4 * 2**3, 6, -math.sin(1)])


def test_form_three_takes_elements_and_fields_as_independent(load):
    p = load("""
        class Pair(a: ℝ, b: ℝ):
            def tie():
                this.b = 2 * this.a
                return grad(this.a * this.b, this.params)
        v: ℝ[3] = [1, 2, 3]
        v[:2] = v[1:]
        v[0] = 5 * v[2]
        g = grad(v @ v, v)
        J = grad(2 * v, v)
        pair = Pair(1, 0)
        by_a, by_b = pair.tie()
        """)
    assert (p.g.tolist(), p.by_a, p.by_b) == ([30, 6, 6], 2, 1)
    assert (2 * np.eye(3) == p.J).all()


def test_form_three_in_a_training_loop(load, monkeypatch):
    from retrodict.physika.runtime import compaction

    monkeypatch.setattr(compaction, "_GROWTH", 5000)  # The trace is compacted on the way.
    p = load("""
        w: ℝ[2] = [0, 0]
        b: ℝ = 0
        s: ℝ = 3
        kept = s ** 3
        alias = w
        for epoch:ℕ(200):
            loss = sum((w - [1, 2]) ** 2) + (b - w[0]) ** 2
            gw = grad(loss, w)
            b = b - 0.2 * grad(loss, b)
            w[0] = w[0] - 0.2 * gw[0]
            w[1] += -0.2 * gw[1]
        late = grad(kept, s)
        """)
    assert (*p.alias, p.b, p.late) == pytest.approx([1, 2, 1, 27])


def test_the_solver(load):
    p = load("""
        def rate(y: ℝ[2], t: ℝ, ω: ℝ): ℝ[2]:
            return [y[1], -ω ** 2 * y[0]]
        def stepped(y: ℝ, t: ℝ): ℝ:
            if t < 1:
                return -k * y
            return 0
        def last(ω: ℝ): ℝ:
            y = odeint(rate, [1, 0], linspace(0, 2, 5), ω)
            return y[-1, 0]
        k = 0.5
        held = odeint(stepped, 2, [0, 1, 3])
        slopes = for j:ℕ(1, 10) → grad(last, j / 2)
        """)
    assert p.held == pytest.approx([2, 2 * math.exp(-0.5), 2 * math.exp(-0.5)], rel=1e-6)
    assert p.slopes == pytest.approx(-2 * np.sin(np.arange(1, 10)), abs=1e-6)


def test_rows_can_be_swapped_in_one_statement(load):
    p = load("A = [[1, 2], [3, 4]]\nA[0], A[1] = A[1], A[0]")
    assert p.A.tolist() == [[3, 4], [1, 2]]
