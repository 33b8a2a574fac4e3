"""Classes as real programs write them: ragged members, and `grad` by a field inside a method."""

import textwrap

import numpy as np
import pytest
from physika_support import agree

import retrodict as rd

MEMBERS = {
    "x": "x: ℝ",
    "y": "y: ℝ",
    "f": "def f(): ℝ:\n    if x > 0:\n        return x * y\n    return 0",
    "g": "def g(): ℝ:\n    return this.f() + 1",
}


@pytest.mark.parametrize("order", ["xyfg", "fxyg", "xfyg", "gfxy"])
@pytest.mark.parametrize("shifted", ["f", "g", "fg"])
@pytest.mark.parametrize("width", [5, 6])
def test_a_method_need_not_line_up_with_the_other_members(load, order, shifted, width):
    members = [textwrap.indent(MEMBERS[k], " " * (width if k in shifted else 4)) for k in order]
    assert load("\n".join(["class A:", *members, "a = A(2, 3)", "r = a.g()"])).r == 7


def test_only_the_def_may_be_out_of_line(load):
    text = "class A:\n    x: ℝ\n     def f(): ℝ:\n        return x\na = A(2)\nr = a.f()"
    assert load(text).r == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [("        def g(): ℝ:", "`def` a line of a class"), ("      y: ℝ", "matches no block")],
)
def test_a_line_inside_a_method_is_no_member(fault, line, cause):
    assert cause in fault(f"class A:\n    def f(): ℝ:\n        y = 1\n{line}\n            return 1")


CLASS = """
def cube(u: ℝ): ℝ:
    return u ** 3
class Body:
    x: ℝ
    n: ℕ
    z: ℂ
    v: ℝ[2]
    def energy(): ℝ:
        return n * x ** 3
    def scaled(u: ℝ): ℝ:
        return x * u ** 2
    def slope():
{}
"""

# Each method's body, and its result for x, n = 3, z = 1 + 2i and v = (x, 1).
SLOPES = {
    "return grad(cube, this.x)": lambda x: 3 * x**2,
    "return grad(cube(this.x), this.x)": lambda x: 3 * x**2,
    "f = sin(this.x) * n\nreturn grad(f, this.x)": lambda x: 3 * np.cos(x),
    "f = this.energy()\nreturn grad(grad(f, self.x), x)": lambda x: 18 * x,
    "return grad(this.scaled, this.x)": lambda x: 2 * x**2,
    "return grad(scaled, this.x)": lambda x: 2 * x**2,
    "return grad(scaled(this.x), this.x)": lambda x: 3 * x**2,
    "return grad(this.energy, this.x)": lambda x: 9 * x**2,
    "return grad(energy, this.x)": lambda x: 9 * x**2,
    "f = x * n ** 2\nreturn grad(f, this.n)": lambda x: 6 * x,
    "f = x * abs(z) ** 2\nreturn imag(grad(f, this.z))": lambda x: 4 * x,
    "f = sum(v ** 3)\ng = grad(f, this.v)\nreturn g[0]": lambda x: 3 * x**2,
    "this.v[1] = 2 * x\nf = x * v[1] ** 2\nreturn grad(f, this.v[1])": lambda x: 4 * x**2,
    "this.w = 2 * x\nf = x * this.w ** 2\nreturn grad(f, this.w)": lambda x: 4 * x**2,
    "for k:ℕ(9):\n    this.x = x - 0.1 * grad(x ** 2, this.x)\nreturn x": lambda x: x * 0.8**9,
}


@pytest.mark.parametrize("body", SLOPES)
def test_grad_by_a_field_inside_a_method(load, body):
    program = agree(
        load,
        CLASS.format(textwrap.indent(body, " " * 8))
        + textwrap.dedent("""
            def at(x: ℝ): ℝ:
                body = Body(x, 3, 1 + 2j, [x, 1])
                return body.slope()
            found = zeros(10)
            for k:ℕ(10):
                found[k] = at(1 + k / 4)
            outer = grad(at, 1.5)
            kept = Body(2, 3, 1 + 2j, [2, 1])
        """),
    )
    exact = SLOPES[body]
    outer = exact(1.5 + 1e-20j).imag / 1e-20
    assert program.found == pytest.approx(exact(1 + np.arange(10) / 4), rel=1e-12)
    assert [program.outer, rd.grad(program.at)(1.5)] == pytest.approx([outer, outer], rel=1e-12)
    assert program.kept.slope() == pytest.approx(exact(2.0), rel=1e-12)
    assert program.Body(0.5, 3, 1 + 2j, [0.5, 1]).slope() == pytest.approx(exact(0.5), rel=1e-12)
