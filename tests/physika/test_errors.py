"""Every fault is one message, with its place and its cause."""

import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import retrodict as rd
from retrodict.physika.errors import TypeErrors

F = "def f(x: ℝ): ℝ:\n    "
NOISY = "def f(y: ℝ, t: ℝ): ℝ:\n    z ~ 𝒩(0, 1)\n    return z - y\n"
V = "def v(x: ℝ): ℝ:\n    return [1, 2, 3] * g\ng = 1\na = v(1) * zeros(1)\n"  # Of no known shape.


@pytest.mark.parametrize(
    ("text", "marked", "cause"),
    [
        ("x = .5", ".", "digit on each side"),
        ("x = 5.", "", "digit on each side"),
        ("x = 7 % 2", "%", "no '%'"),
        ("x = 7 // 2", "//", "floor(a / b)"),
        ("x = 2 y", "y", "Expected an operator"),
        ("x = 1 +", "", "Expected a value"),
        ("x -= 1", "-", "a = a - b"),
        ("x = (1 +\ny = 2", "(", "never closed"),
        ("x = 1)", ")", "`)`"),
        ("N = 10", "N", "name of a type"),
        ("i = 1", "i", "cannot be assigned"),
        ("for i:ℕ(2):\n  i = 1", "i", "cannot be assigned"),
        ("while x < 1:\n  x = 1", "while", "no `while`"),
        ("if 1 < 2 and 2 < 3:\n  x = 1", "and", "no `and`"),
        ("if 1 < 2:\n  x = 1\nelif 2 < 3:\n  x = 2", "elif", "no `elif`"),
        ("if x:\n  x = 1", ":", "one comparison"),
        ("if 1 < 2\n  x = 1", "", "`:`"),
        ("if 1 < 2:\nx = 1", "x", "indented block"),
        ("if 1 < 2:\n    x = 1\n  y = 1", "y", "matches no block"),
        ("x = 1\n  y = 2", "y", "no block starts"),
        ("f(x = 1)", "=", "no keyword arguments"),
        ("def f(x): ℝ:\n  return x", "x", "needs a type"),
        ("def f(x: ℝ):\n  return x", "f", "needs a result type"),
        (F + "def g(y: ℝ): ℝ:\n        return y", "def", "unindented"),
        ("return 1", "return 1", "only in a function"),
        ("y = sin([1, 2])[0]", "sin([1, 2])[0]", "Give it a name"),
        ("1 = x", "1", "can be assigned"),
        ("x ~ Cauchy(0, 1)", "Cauchy(0, 1)", "needs a distribution"),
        ("x, y: Symbol", "Symbol", "`Symbol` belongs to symbolic"),
        ("u: Function", "Function", "`Function` belongs to symbolic"),
        ("e: Equation := 1 = 2", "Equation", "`Equation` belongs to symbolic"),
        *[
            (f"y = {n}(1, 2)", n, f"`{n}` belongs")
            for n in ("diff", "subs", "lambdify", "symbolic_solve")
        ],
        ("from os import system", "from os import system", "no os.phyk"),
        ("speed = 1\ny = 2 * sped", "sped", "Did you mean `speed`?"),
        ("plot_loss(1)", "plot_loss", "plot_trajectories"),
        ("y = __import__(1)", "__import__", "not defined"),
        ("y = eval(1)", "eval", "not defined"),
        ("x = [1]\ny = x.__class__", "x.__class__", "Only an instance"),
        (
            "class A(x: ℝ):\n  def λ():\n    return 1\na = A(1)\na.__dict__",
            "a.__dict__",
            "no `__dict__`",
        ),
        (F + "x0 = x0 + 1\n    return x0\nx0 = 1\nf(1)", "x0", "local"),
        (F + "y = x\nz = f(1) + 1", "+", "without `return`"),
        (F + "return x\nz = f + 1", "+", "function as a number"),
        ("x = 2\ny = x(3)", "x(3)", "Only a function"),
        ("y = 1 / 0", "/", "Division by zero"),
        (V + "y = a[3]", "a[3]", "Index 3 is out of range"),
        (V + "a[-4] = 1", "a[-4]", "Index -4 is out of range"),
        (V + "y = a[1e300]", "a[1e300]", "out of range"),
        (V + "y = a[log(-1)]", "log(-1)", "must be finite"),
        (V + "y = a[i]", "i", "imaginary unit"),
        (V + "y = a[0.5:2]", "0.5", "whole number"),
        (V + "y = a[0, 0]", "a[0, 0]", "Too many indices"),
        (V + "y = a[0][0]", "a[0][0]", "scalar cannot be indexed"),
        (V + "y = a + [1, 2]", "+", "[3] and [2] do not match"),
        (V + "y = a @ [1, 2]", "@", "inner sizes"),
        (V + "y = [a, 1]", "[a, 1]", "ragged"),
        (V + "a[0] = a", "a[0]", "one element"),
        (V + "a[:2] = a", "a[:2]", "cannot be stored"),
        (V + "a[0] = i", "a[0]", "complex"),
        (V + "p, q = a", "p, q = a", "2 names"),
        (V + "if a < 1:\n  y = 1", "<", "compares scalars"),
        (V + "for k:ℕ(100):\n  a[k] = k", "a[k]", "Index 3 is out of range"),
        (F + "v = [x, x]\n    return v[2]\ngrad(f, 1)", "v[2]", "Index 2 is out of range"),
        (F + "v = [x, x] * g\n    return v + [1, 2, 3]\ng = 1\ngrad(f, 1)", "+", "do not match"),
        ("x = 1\ny = grad(x * x, 2 * x)", "grad(x * x, 2 * x)", "needs a variable"),
        ("x ~ 𝒩(0, -1)", "𝒩(0, -1)", "cannot be negative"),
        (F + "return f(x) + f(x)\nf(1)", "f(x)", "recursion"),
        (F + "return grad(f, x)\nf(1)", "grad(f, x)", "recursion"),
        ("class A(x: ℝ):\n  def λ():\n    return this()\na = A(1)\na()", "this()", "recursion"),
        ("y = zeros(1e6, 1e6)", "zeros(1e6, 1e6)", "limit is 50,000,000"),
        ("y = for k:ℕ(1e12) → k", "for k:ℕ(1e12) → k", "limit"),
        ("y = for r:ℕ(1e5) → for c:ℕ(1e5) → 0", "for r:ℕ(1e5) → for c:ℕ(1e5) → 0", "limit"),
        ("y = zeros(1e6, 1) @ zeros(1, 1e6)", "@", "limit"),
        ("y = linspace(0, 1, 1e15)", "linspace(0, 1, 1e15)", "limit"),
        ("y ~ 𝒰(0, 1, 1e15)", "𝒰(0, 1, 1e15)", "limit"),
        ("y = 9 ** 9 ** 9", "**", "bits"),
        ("x = 2\nfor k:ℕ(99):\n  x = x * (1 - x)", "*", "bits"),
        (F + "return f(x * x)\nf(2)", "*", "bits"),
        ("y: ℝ[2] ~ 𝒰(0, 1)", "𝒰(0, 1)", "declared as ℝ[2], but is ℝ"),
        ("y ~ for k:ℕ(2) → k", "k", "needs a distribution"),
        (F + "v: ℝ[n]\n    v[0] = x\n    return x\nf(1)", "v", "no value yet"),
        (
            "class A(n: ℕ):\n  def λ(x: ℝ):\n    return x\ntrain(A(1), [1], [1], 1, 1)",
            "train(A(1), [1], [1], 1, 1)",
            "has none",
        ),
        ("y: ℤ[2] = [i, 1]", "y: ℤ[2] = [i, 1]", "real values"),
        (F + "if x * i > 0: return x\ngrad(f, 1)", ">", "no order"),
        (NOISY.replace("z ~ 𝒩(0, 1)", "z = print(y)") + "odeint(f, 1, [0, 1])", None, "or print"),
        (NOISY + "odeint(f, 1, [0, 1])", "odeint(f, 1, [0, 1])", "cannot draw"),
        ("w = 1\nfor e:ℕ(8):\n  print(1 / (e - 3) + grad(w * w, w))", "/", "Division by zero"),
        ("y = 3²", "²", "power with **"),
        ("y = 1" + " + 1" * 600, None, "levels deep"),
        ("y = " + "[" * 5000 + "]" * 5000, None, "levels deep"),
        ("".join(f"{' ' * k}if 1 < 2:\n" for k in range(30)), "if", "nest more than"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_the_caret_marks_the_cause(fault, text, marked, cause):
    head, line, carets, *_ = fault(text).splitlines()
    assert "program.phyk:" in head
    assert cause in head
    if marked is not None:
        assert line[carets.index("^") : len(carets)] == marked


def test_what_is_just_inside_the_limits_runs(load):
    loops = "".join(f"{' ' * k}for k{k}:ℕ(1):\n" for k in range(1, 16))
    p = load(f"def f(x: R): R:\n{loops}{' ' * 16}x = x{' + 1' * 400}\n return x\ng = grad(f, 1)")
    assert (p.f(0), p.g) == (400, 1)


def test_all_type_errors_are_reported_at_once(load):
    with pytest.raises(TypeErrors) as caught:
        load("""
            a: ℝ[2] = [1, 2, 3]
            def dot(u: ℝ[n], v: ℝ[n]): ℝ:
                return u * v
            b: ℝ[3] = [1, 2, 3]
            dot(a)
            dot(a, b)
            dot(a, 1)
            c = a - b
            d = [[1, 2], [3, 4]] @ b
            e = [[1, 2], [3]]
            s: ℝ = 1
            s[0]
            a[0, 0]
            b[1:5]
            sin(1, 2)
            never = [1, 2] + unknown
            """)
    lines = caught.value.report().splitlines()
    assert (lines[0], lines[-1]) == ("Type errors found:", "12 type error(s) found.")
    expected = [
        "Line 1: `a` is declared as ℝ[2], but is ℝ[3].",
        "In function 'dot': The result is declared as ℝ, but is ℝ[n].",
        "Line 5: `dot` takes 2 argument(s), not 1.",
        "Line 6: In this call of `dot`, n is both 2 and 3.",
        "Line 7: Argument `v` of `dot` is declared as ℝ[n], but is ℝ.",
        "Line 8: The shapes differ in ℝ[2] - ℝ[3].",
        "Line 9: The inner sizes differ in ℝ[2,2] @ ℝ[3].",
        "Line 10: This array is ragged: it holds ℝ[2] and ℝ[1].",
        "Line 12: A scalar cannot be indexed.",
        "Line 13: Too many indices: 2, for ℝ[2].",
        "Line 14: This slice is out of range for a size of 3.",
        "Line 15: `sin` takes 1 argument(s), not 2.",
    ]
    assert lines[1:-1] == [f"  ✗ {text}" for text in expected]
    assert str(caught.value).count("program.phyk:") == 12


def test_a_derivative_that_is_not_finite_warns_at_its_line(load):
    with pytest.warns(rd.GradientWarning, match=r"program.phyk:3: this derivative is not finite"):
        load(F + "return sqrt(x)\ng = grad(f, 0)")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_programs_as_windows_saves_them(tmp_path, encoding):
    (path := tmp_path / "old.phyk").write_bytes("# 20 °C\r\nµ: R = 2\r\nr = 3 * µ".encode(encoding))
    assert rd.physika.load(path).r == 6


def test_unreadable_files(tmp_path):
    (tmp_path / "binary.phyk").write_bytes(bytes(range(256)))
    for name, cause in [
        ("binary.phyk", "is not text"),
        ("none.phyk", "Cannot read"),
        (".", "Cannot read"),
    ]:
        with pytest.raises(rd.physika.PhysikaError, match=cause):
            rd.physika.load(tmp_path / name)


WORDS = re.split(
    " ",
    "def f return for if else class C this λ from import grad sum zeros print x y v i k ℝ ℕ ℂ 𝒩 "
    "0 1 2.5 3j ( ) [ ] , : . = += ~ + - * / ** @ < == → # \\ \n \n \n\t \n\t\t \r",
)
SAMPLE = re.split(
    " ",
    "class C : \n\t y : ℝ \n\t def λ ( x : ℝ ) → ℝ : \n\t\t return this . y * x \n "
    "def f ( v : ℝ [ k ] ) : ℝ : \n\t x = 0 \n\t for k : \n\t\t if v [ k ] < 2.5 : \n\t\t\t "
    "x += v [ k ] ** 2 \n\t return x \n v : ℝ [ 2 ] = for i : ℕ ( 2 ) → i + 1 \n y = C ( 1 ) \n "
    "v [ : 1 ] = y ( 2.5 ) \n x ~ 𝒩 ( 0 , 1 ) \n "
    "print ( grad ( f , v ) @ grad ( f ( v ) * x , v ) )",
)


def run_words(folder, words):
    text = " ".join(words).replace("\n ", "\n").replace("\t ", "\t")
    (folder / "fuzz.phyk").write_text(text, "utf-8")
    rd.physika.load(folder / "fuzz.phyk", seed=0)


@pytest.mark.filterwarnings("ignore::retrodict.GradientWarning")
@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(SAMPLE)),
            st.integers(0, 2),
            st.lists(st.sampled_from(WORDS), max_size=2),
        ),
        max_size=2,
    )
)
def test_a_damaged_program_runs_or_gets_a_placed_message(tmp_path_factory, edits):
    words = list(SAMPLE)
    for position, removed, added in edits:
        words[position : position + removed] = added
    try:
        run_words(tmp_path_factory.getbasetemp(), words)
    except rd.physika.PhysikaError as error:
        message = str(error)
    else:
        return
    assert edits
    assert "fuzz.phyk:" in message
    assert "^" in message


@settings(max_examples=100)
@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=12))
def test_any_text_raises_nothing_else(tmp_path_factory, words):
    with contextlib.suppress(rd.physika.PhysikaError):
        run_words(tmp_path_factory.getbasetemp(), words)
