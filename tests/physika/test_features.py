"""Classes, index notation, imports, complex numbers, random variables, display and training."""

import numpy as np
import pytest

import retrodict as rd
from retrodict.physika.runtime import display


def test_methods_and_fields(printed):
    assert printed("""
        class Vec:
            x, y: ℝ
            def dot(other: Vec): ℝ:
                return this.x * other.x + y * other.y
            def scaled(s: ℝ) -> Vec:
                return Vec(s * this.x, s * this.y)
            def parts():
                return this.x, this.y
            def shift(d: ℝ):
                this.x += d
        class Body:
            at: Vec
            w: ℝ[2]
            def λ(s: ℝ) → ℝ:
                return s * this.at.x + this.w[1]
            def twice(s: ℝ) → ℝ:
                this.w[1] = 0
                return this(this(s))
        v = Vec(1, 2)
        body = Body(v, [5, 6])
        v.shift(2)
        a, b = v.parts()
        [a, b]
        v.scaled(2).dot(v)
        body(1)
        body.twice(1)
        body.w
        v
        s: ℝ = 2
        [grad(body, s), grad(body.twice(s), s), grad(body.twice, s), grad(body(s), s)]
        """) == [
        "[3.0, 2.0] ∈ ℝ[2]",
        "26 ∈ ℝ",
        "9.0 ∈ ℝ",
        "9.0 ∈ ℝ",
        "[5.0, 0.0] ∈ ℝ[2]",
        "Vec(3, 2) ∈ Vec",
        "[3.0, 9.0, 9.0, 3.0] ∈ ℝ[4]",
    ]


LINE = """
class Line:
    w: ℝ[2]
    size: ℕ
    b: ℝ
    def λ(x: ℝ[2]) → ℝ:
        return this.w @ x + this.b
    def error(X: ℝ[n, 2], y: ℝ[n]) → ℝ:
        total = 0
        for k:ℕ(this.size):
            total += (this(X[k]) - y[k]) ** 2
        return total
    def fit(X: ℝ[n, 2], y: ℝ[n], epochs: ℕ) → ℝ:
        for epoch:ℕ(epochs):
            loss = this.error(X, y)
            g = grad(loss, this.learnable_params)
            this.w = this.w - 0.05 * g[0]
            this.b = this.b - 0.05 * g[1]
        return loss
X = [[1, 0], [0, 1], [1, 1], [2, -1]]
y = [3, 0, 2, 6]
line = Line([0, 0], 4, 0)
"""


def descended(epochs):
    A, y = np.array([[1, 0, 1], [0, 1, 1], [1, 1, 1], [2, -1, 1]]), np.array([3, 0, 2, 6])
    θ = np.zeros(3)
    for _ in range(epochs):
        θ -= 0.1 * A.T @ (A @ θ - y)
    return θ, np.mean((A @ θ - y) ** 2)


@pytest.mark.parametrize(
    "training",
    [
        "loss = line.fit(X, y, 30)",
        "for e:ℕ(30):\n    line.update(0.05, grad(line.error(X, y), line.params))",
        "line = train(line, X, y, 30, 0.05)",
    ],
)
def test_descent_on_fields(load, training):
    p = load(f"{LINE}{training}\nmse = evaluate(line, X, y)")
    θ, mse = descended(30)
    assert (*p.line.w, p.line.b, p.mse) == pytest.approx([*θ, mse])
    assert p.line.size == 4


def test_fields_are_trained_from_python(load):
    p = load(LINE)
    p.line.fit(p.X, p.y, 5)
    assert (*p.line.w, p.line.b) == pytest.approx(descended(5)[0])


def test_train_copies_and_its_loss_may_differentiate(load, capsys):
    p = load("""
        class Energy(k: ℝ):
            def λ(x: ℝ[2]) → ℝ:
                return k * sum(x * x) / 2
            def loss(H: ℝ, force: ℝ[2], x: ℝ[2]) → ℝ:
                return sum((grad(H, x) - force) ** 2)
        X = [[1, 0], [0, 2]]
        start = Energy(1)
        found = train(start, X, 3 * X, 40, 0.05)
        left = evaluate(start, X, 3 * X)
        """)
    assert (p.start.k, p.found.k, p.left) == pytest.approx((1, 3, 10))
    assert "Epoch 39: Loss = 0.000000" in capsys.readouterr().err


def test_index_notation(load):
    p = load("""
        def product(A: ℝ[n, m], B: ℝ[m, p]): ℝ[n, p]:
            C: ℝ[n, p]
            for r c k:
                C[r, c] += A[r, k] * B[k, c]
            return C
        def outer(u: ℝ[n], v: ℝ[m]): ℝ[n, m]:
            T: ℝ[n, m]
            for i j:
                T[i, j] = u[i] * v[j]
            return T
        def both(A: ℝ[n, m]): ℝ:
            rows: ℝ[n]
            columns: ℝ[m]
            for r c:
                rows[r] += A[r, c]
                columns[c] += A[r, c] ** 2
            return rows[0] + columns[1]
        def doubled(v: ℝ[n]): ℝ[n]:
            w: ℝ[n]
            for k:
                w[k] = 2 * v[k]
            return w
        def scaled(s: ℝ): ℝ:
            A = [[1, 2], [3, 4]]
            C: ℝ[2, 2]
            for i j k:
                C[i, j] += s * A[i, k] * A[k, j]
            return sum(C)
        g = grad(scaled, 1)
        """)
    random = np.random.default_rng(0)
    for n in (2, 9):
        A, B = random.random((n, 3)), random.random((3, 4))
        assert p.product(A, B) == pytest.approx(A @ B)
        assert rd.grad(lambda A, B=B: p.product(A, B).sum())(A) == pytest.approx(
            np.tile(B.sum(1), (n, 1))
        )
        assert p.outer(A[:, 0], B[0]) == pytest.approx(np.outer(A[:, 0], B[0]))
        assert p.both(A) == pytest.approx(A[0].sum() + (A[:, 1] ** 2).sum())
    assert (p.doubled([1, 2]).tolist(), p.g) == ([2, 4], 54)


def test_index_notation_sums_to_a_scalar_and_takes_chained_indices(load):
    p = load("""
        def trace(A: ℝ[n, n]): ℝ:
            t: ℝ
            for k:
                t += A[k, k]
            return t
        def product(A: ℝ[n, m], B: ℝ[m, p]): ℝ[n, p]:
            C: ℝ[n, p]
            for r c k:
                C[r][c] += A[r][k] * B[k][c]
            return C
        """)
    A = np.random.default_rng(0).random((2, 3))
    assert p.product(A, A.T) == pytest.approx(A @ A.T)
    assert rd.grad(lambda A: p.trace(p.product(A, A.T)))(A) == pytest.approx(2 * A)


def test_a_for_expression_draws_each_element(load):
    p = load("x: ℝ[3] ~ for k:ℕ(3) → 𝒩(k, 2)", seed=1)
    assert p.x == pytest.approx(np.random.default_rng(1).normal(range(3), 2))


def test_an_instance_of_scalars_applies_elementwise(load):
    p = load("""
        class Line(a: ℝ):
            def λ(x: ℝ) → ℝ:
                return a * x
        line = Line(2)
        y: ℝ[2] = line([1, 3])
        """)
    assert p.y.tolist() == [2, 6]


def test_imports(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "lib" / "tools.phyk").write_text(
        "def inner(x: R): R:\n  return 1\ndef outer(x: R): R:\n  return 10 * inner(x)\n"
        "class Box(v: R):\n  def get(): R:\n    return v\ng: R = 9.8\nprint(g)\n"
    )
    main = tmp_path / "a" / "b" / "main.phyk"
    main.write_text(
        "from lib.tools import outer, Box, g\ndef inner(x: R): R:\n  return x\nb = Box(g)"
    )
    p = rd.physika.load(main)
    assert (p.outer(2), p.b.get()) == (20, 9.8)
    main.write_text("from lib.tools import outer\nouter(1)")
    with pytest.raises(
        rd.physika.PhysikaError, match=r"(?s)tools.phyk:4: `inner` is not.*main.phyk:2"
    ):
        rd.physika.load(main)
    main.write_text("from main import f")
    with pytest.raises(rd.physika.PhysikaError, match="does not define `f`"):
        rd.physika.load(main)


def test_complex_numbers(load):
    p = load("""
        def wave(t: ℝ): ℂ:
            return exp(2j * t)
        def intensity(z: ℂ): ℝ:
            return abs(z) ** 2
        def spectrum(x: ℝ[n]): ℝ:
            return sum(abs(fft(x)) ** 2)
        z: ℂ = 3 + 4 * i
        ψ: ℂ[2] = [0, 0]
        ψ[1] = z
        t: ℝ = 0.5
        found = [abs(z), real(z), grad(wave, t), grad(real(wave(t)), t), grad(intensity, z)]
        x = [1, 2, 0, -1]
        back = real(ifft(fft(x))) + irfft(rfft(x))
        g = grad(spectrum, x)
        plane = fft2([[1, 2], [3, 4]])
        """)
    assert p.found == pytest.approx([5, 3, 2j * np.exp(1j), -2 * np.sin(1), 6 + 8j])
    assert (p.ψ.tolist(), p.back.tolist()) == ([0, 3 + 4j], [2, 4, 0, -2])
    assert p.g == pytest.approx(8 * p.x)  # Parseval.
    assert p.plane == pytest.approx(np.fft.fft2([[1, 2], [3, 4]]))


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        ("𝒩(1, 2, n)", 1, 4),
        ("Normal(1, 2, n)", 1, 4),
        ("𝒰(1, 4, n)", 2.5, 0.75),
        ("ℬ(2, 3, n)", 0.4, 0.04),
        ("Γ(3, 2, n)", 1.5, 0.75),
        ("Bernoulli(0.3, n)", 0.3, 0.21),
    ],
)
def test_distributions(load, draw, mean, variance):
    text = f"n: ℕ = 5000\nx: ℝ[n] ~ {draw}"
    x = load(text, seed=1).x
    assert (x.mean(), x.var()) == pytest.approx((mean, variance), rel=0.08)
    assert (load(text, seed=1).x == x).all()
    assert (load(text, seed=2).x != x).any()


def test_draws_are_new_each_time_and_have_derivatives(load):
    p = load(
        """
        def moments(θ: ℝ[3]): ℝ:
            x: ℝ[n] ~ 𝒩(θ[0], θ[1], 4000)
            y ~ Gamma(θ[2], 2, 4000)
            return mean(x ** 2) + mean(y)
        def one(μ: ℝ): ℝ:
            x: ℝ ~ 𝒩(μ, 1)
            return x * x
        g = grad(moments, [1, 2, 3])
        slopes = for k:ℕ(12) → grad(one, 0)
        rows = for k:ℕ(60) → ε: ℝ[2] ~ 𝒰(0, 1, 2)
        """,
        seed=0,
    )
    assert p.g == pytest.approx([2, 4, 0.5], rel=0.08)
    assert len(set(p.slopes)) == 12
    assert len(set(p.rows.ravel())) == 120


def test_display_plots_and_prints_nothing(printed, tmp_path, monkeypatch):
    drawn = []
    save = display.save_figure
    monkeypatch.setattr(display, "save_figure", lambda f, path: (drawn.append(f), save(f, path)))
    lines = printed("""
        class Step(rate: ℝ):
            def λ(x: ℝ[2]) → ℝ[2]:
                return rate * x
        def height(g: ℝ, t: ℝ): ℝ:
            return g * t
        step = Step(0.5)
        simulate(step, [8, 4], 3, 0.1)
        animate(height, 2, 0, 1, 3)
        plot_trajectories([1, 2], [3, 4])
        """)
    assert lines == []
    curves = [figure.axes[0].lines[-1].get_xydata() for figure in drawn]
    assert curves[0] == pytest.approx(np.array([[0, 4], [0.1, 2], [0.2, 1], [0.3, 0.5]]))
    assert curves[1].tolist() == [[0, 0], [0.5, 1], [1, 2]]
    assert curves[2].tolist() == [[0, 3], [1, 4]]
    assert {p.name for p in tmp_path.glob("*.png")} == {
        "program.png",
        "program-2.png",
        "program-3.png",
    }


def test_a_screen_gets_a_window(tmp_path, monkeypatch):
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    shown = []
    pyplot.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(display, "_has_screen", lambda: True)
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.close()))
    plots = display.Plots("p", None)
    plots.trajectories(np.ones((2, 1)))  # There is no toolkit.
    figure = pyplot.figure()
    monkeypatch.setattr(pyplot, "figure", lambda **_: figure)
    monkeypatch.setattr(FigureCanvasAgg, "required_interactive_framework", "tk")
    plots.trajectories(np.ones((2, 1)))
    assert (len(shown), [p.name for p in tmp_path.iterdir()]) == (1, ["p.png"])


MODEL = """
def decay(t: ℝ[n], k: ℝ, y0: ℝ): ℝ[n]:
    return for j → y0 * exp(-k * t[j]) + offset
def rate(t: ℝ, y: ℝ[1], k: ℝ): ℝ[1]:
    if t > 1:
        return y * 0
    return -k * y
def remember(x: ℝ): ℝ:
    memory[0] = memory[0] * x
    return memory[0]
offset = 0.0
memory = [2.0]
"""


def test_functions_from_python(load):
    p, t = load(MODEL), np.linspace(0, 2, 9)
    assert p.decay(t, y0=2, k=1) == pytest.approx(2 * np.exp(-t))
    assert rd.jacobian(p.decay, 1)(t, 1.0, 2) == pytest.approx(-2 * t * np.exp(-t))
    assert rd.hessian(lambda k: p.decay(t, k, 2).sum())(1.0) == pytest.approx(2 * t**2 @ np.exp(-t))
    slope = rd.jit(rd.grad(lambda k: p.decay(t, k, 2).sum()))
    assert [slope(1.0), slope(2.0)] == pytest.approx([-2 * t @ np.exp(-k * t) for k in (1, 2)])
    assert rd.grad(lambda x: p.remember(x) * p.remember(x))(1.0) == pytest.approx(12)
    p.offset = 1.0
    assert p.decay([0], 1, 2).tolist() == [3]
    assert set(p) == {"decay", "rate", "remember", "offset", "memory"}
    with pytest.raises(AttributeError, match="no function or global called 'f'"):
        _ = p.f


def test_functions_are_fitted_and_solved(load):
    p, t = load(MODEL), np.linspace(0, 2, 9)
    result = rd.fit(p.decay, {"t": t, "y": 3 * np.exp(-0.7 * t)}, start={"k": 1, "y0": 1})
    assert result.params == pytest.approx({"k": 0.7, "y0": 3})
    slope = rd.grad(lambda k: rd.solve_ivp(p.rate, (0, 2), [1], args=(k,)).y[0, -1])(0.5)
    assert slope == pytest.approx(-np.exp(-0.5), rel=1e-6)
