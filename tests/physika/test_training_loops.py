"""Loops on `grad(y, x)`, and gradients through code that prints or draws, against NumPy."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from physika_support import agree, work

import retrodict as rd
from retrodict.physika.runtime import compaction
from retrodict.physika.runtime.replay.training_loops import TrainingUnit

X, Y = np.array([0.5, -1.0, 2.0]), np.array([1.0, 0.0, -1.0])

NEURON = """
class Neuron:
    w: ℝ
    b: ℝ
    def λ(x: ℝ) → ℝ:
        return tanh(this.w * x + this.b)
    def residual(x: ℝ, y: ℝ) → ℝ:
        u = this(x)
        return (grad(u, x) + u - y) ** 2
    def fit(X: ℝ[n], Y: ℝ[n], epochs: ℕ) → ℝ[m]:
        losses = zeros(epochs)
        for e:ℕ(epochs):
            for k:
                loss = (this(X[k]) - Y[k]) ** 2
                g = grad(loss, this.learnable_params)
                this.w = this.w - 0.1 * g[0]
                this.b = this.b - 0.1 * g[1]
            losses[e] = loss
        return losses
X = [0.5, -1, 2]
Y = [1, 0, -1]
net = Neuron(0.3, 0.1)
"""


def slopes(f, p):
    """By the complex step."""
    return np.array([f(p + 1e-30j * step).imag / 1e-30 for step in np.eye(len(p))])


def test_descent_on_the_fields_is_replayed(load):
    p = agree(load, NEURON + "losses = net.fit(X, Y, 20)")
    q, losses = np.array([0.3, 0.1]), []
    for _ in range(20):
        for x, y in zip(X, Y, strict=True):
            u = np.tanh(q @ [x, 1])
            q = q - 0.2 * (u - y) * (1 - u**2) * np.array([x, 1])
        losses.append((u - y) ** 2)
    assert [p.net.w, p.net.b] == pytest.approx(q)
    assert p.losses == pytest.approx(losses)
    recordings, replays = work(p)
    assert recordings <= 4
    assert replays >= 30


@pytest.mark.parametrize("growth", [2000, 10**9])
@pytest.mark.parametrize("point", ["X[1]", "x", "row"])
def test_a_slope_by_an_input_leaves_out_how_it_trained_the_fields(load, monkeypatch, point, growth):
    monkeypatch.setattr(compaction, "_GROWTH", growth)
    p = agree(load, NEURON + f"""
x: ℝ = -1
for e:ℕ(12):
    row = X[1]
    loss = net.residual({point}, 0.5)
    net.update(0.1, grad(loss, net.params))
""")  # fmt: skip

    def residual(q):
        u = np.tanh(q[1] - q[0])
        return (q[0] * (1 - u**2) + u - 0.5) ** 2

    q = np.array([0.3, 0.1])
    for _ in range(12):
        q = q - 0.1 * slopes(residual, q)
    assert [p.net.w, p.net.b] == pytest.approx(q)


@pytest.mark.parametrize("growth", [2000, 10**9])
def test_a_slope_by_the_rate_passes_through_the_training(load, monkeypatch, growth):
    monkeypatch.setattr(compaction, "_GROWTH", growth)
    p = agree(load, NEURON + """
rate: ℝ = 0.1
for e:ℕ(12):
    loss = (net(2) - 1) ** 2
    net.update(rate, grad(loss, net.params))
slope = grad(loss, rate)
""")  # fmt: skip

    def last(rate):
        q = np.array([0.3, 0.1])
        for _ in range(12):
            u = np.tanh(q @ [2, 1])
            q = q - rate[0] * 2 * (u - 1) * (1 - u**2) * np.array([2, 1])
        return (u - 1) ** 2

    assert [p.slope] == pytest.approx(slopes(last, np.array([0.1])))


def test_units_that_switch_on_and_off_do_not_stop_the_replays(load):
    p = agree(load, """
        def relu(x: ℝ): ℝ:
            if x > 0:
                return x
            return 0.0
        w = for k:ℕ(6) → cos(k)
        for e:ℕ(40):
            h = w * sin(e) + cos(3 * e) / 2
            loss = (sum(for k → relu(h[k])) - 1) ** 2
            w = w - 0.05 * grad(loss, w)
        class Net(w: ℝ[6]):
            def λ(x: ℝ) → ℝ:
                return sum(for k → relu(w[k] * sin(x) + cos(3 * x) / 2))
        net = Net(for k:ℕ(6) → cos(k))
        for e:ℕ(40):
            net.update(0.05, grad((net(1.0 * e) - 1) ** 2, net.params))
        """)  # fmt: skip
    w = np.cos(np.arange(6))
    for e in range(40):
        h = w * np.sin(e) + np.cos(3 * e) / 2
        w = w - 0.1 * (h.clip(0).sum() - 1) * (h > 0) * np.sin(e)
    assert p.w == pytest.approx(w)
    assert p.net.w == pytest.approx(w)
    assert sum(u.replays for u in p._machine.units if isinstance(u, TrainingUnit)) > 70


def test_train_replays_a_loss_that_differentiates(load):
    p = load("""
        class Well(a: ℝ):
            def λ(x: ℝ) → ℝ:
                return a * x * x
            def loss(u: ℝ, force: ℝ, x: ℝ) → ℝ:
                return (grad(u, x) - force) ** 2
        X = [1.0]
        Y = [3.0]
        well = train(Well(1.0), X, Y, 10, 0.05)
        """)
    assert p.well.a == pytest.approx(1.5 - 0.5 * 0.6**10)
    assert work(p) == (1, 9)


def test_a_gradient_that_prints_is_replayed_with_its_lines(load, capsys):
    p = load("""
        def f(x: ℝ): ℝ:
            v = [x, 2 * x]
            print(v)
            v[0] = x * x
            print(v[0])
            return sum(v)
        for e:ℕ(10):
            print(grad(f, e))
        """)
    lines = [
        line
        for x in np.arange(10.0).tolist()
        for line in (f"{[x, 2 * x]} ∈ ℝ[2]", f"{x * x} ∈ ℝ", f"{2 * x + 2} ∈ ℝ")
    ]
    assert capsys.readouterr().out.splitlines() == lines
    assert work(p) == (1, 9)


def test_lines_before_a_fault_are_printed_once(fault, capsys):
    text = (
        "def f(x: R): R:\n  print(x)\n  v = [x]\n  return v[x]\nfor e:N(9):\n  g = grad(f, e / 2)"
    )
    assert "Index 1 is out of range" in fault(text)
    assert capsys.readouterr().out.splitlines() == ["0.0 ∈ ℝ", "0.5 ∈ ℝ", "1.0 ∈ ℝ"]


def test_a_gradient_that_draws_is_replayed_with_new_noise(load):
    p = agree(load, """
        def f(σ: ℝ): ℝ:
            z: ℝ[3] ~ 𝒩(0, σ, 3)
            u ~ 𝒰(0, 1)
            if u < 0.5:
                return sum(z ** 2)
            return u * σ
        found = for e:ℕ(20) → grad(f, 2.0)
        after ~ 𝒰(0, 1)
        """, seed=4)  # fmt: skip
    random = np.random.default_rng(4)
    draws = [(random.standard_normal(3), random.random()) for _ in range(20)]
    assert p.found == pytest.approx([4 * z @ z if u < 0.5 else u for z, u in draws])
    assert p.after == random.random()
    assert work(p) == (2, 18)


NAMES = ["w", "b", "t", "m.p", "m.q[0]", "v[1]", "data[e]", "e", "c"]
VALUES = st.recursive(
    st.sampled_from([*NAMES, "m(b)", "m.slope(c)", "m.slope(data[e])", "m.slope(v[0])"]),
    lambda inner: st.builds(
        "{}({} {} {})".format,
        st.sampled_from(["sin", "ramp"]),
        inner,
        st.sampled_from("+-*"),
        inner,
    ),
    max_leaves=3,
)
STEPS = st.one_of(
    st.builds(
        "{0} = {0} - 0.1 * grad(y, {0})".format, st.sampled_from(["w", "b", "m.p", "m.q", "v"])
    ),
    st.builds("{} = {}".format, st.sampled_from(["t", "b", "m.p", "v[1]", "path[e]"]), VALUES),
    st.builds("y = {} + {}".format, VALUES, VALUES),
    st.builds("t += 0.1 * sin(grad(y, {}))".format, st.sampled_from(["w", "c", "m.p", "v[1]"])),
    st.sampled_from(["m.update(0.1, grad(y, m.params))", "t ~ 𝒩(w, 0.1)", "print(y)"]),
)
LINES = STEPS | st.builds("if {} < 0.3: {}".format, VALUES, STEPS)


@settings(max_examples=8)
@given(VALUES, st.lists(LINES, min_size=1, max_size=4), st.booleans())
@example("w", ["m.p = m.p - 0.1 * grad(y, m.p)", "t += grad(y, w)"], False)
def test_any_training_loop_agrees(tmp_path_factory, loss, lines, in_a_function):
    limits = iter([300, 10**9])  # The first run is also compacted.

    def load(text):
        (path := tmp_path_factory.getbasetemp() / "training.phyk").write_text(text, "utf-8")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(compaction, "_GROWTH", next(limits))
            return rd.physika.load(path, seed=1)

    body = [
        *["w, b, t, c = 0.3, 0.2, 0.1, 0.6", "m = M(0.4, [0.5, 0.7])", "v = [0.8, 0.9]"],
        *["data = for k:ℕ(6) → cos(k)", "path = zeros(6)", "for e:ℕ(6):"],
        *[f"    {line}" for line in [f"y = {loss} + w * m(b) * v[1]", *lines]],
        "out = concat([w, b, t, y, m.p, grad(y + t, c), grad(y + t, w)], m.q, v, path)",
    ]
    if in_a_function:
        body = ["def main(): ℝ[n]:", *[f"    {x}" for x in [*body, "return out"]], "all = main()"]
    agree(load, """
def ramp(x: ℝ): ℝ:
    if abs(x - 0.5) < 0.61:
        return x
    return 0.0
class M(p: ℝ, q: ℝ[2]):
    def λ(x: ℝ) → ℝ:
        return sin(p * x + q[0]) * q[1]
    def slope(x: ℝ) → ℝ:
        u = this(x)
        return grad(u, x)
""" + "\n".join(body))  # fmt: skip
