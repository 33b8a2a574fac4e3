"""Linear algebra, transforms, interpolators and special functions, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.fft
from scipy import integrate, interpolate, linalg, signal, sparse, special, stats
from scipy.sparse.linalg import splu, spsolve

import retrodict as rd
from retrodict.graph.structure import Node, Search
from retrodict.kernels.compiler import is_small

RANDOM = np.random.default_rng(7)
MIX = RANDOM.normal(size=(200, 6)) / 2
DENSE = RANDOM.normal(size=(300, 300)) / 17
FIXED = RANDOM.normal(size=(6, 6))
LAPLACIAN = sparse.diags([1.0, -2.5, 1.2], [-1, 0, 1], (6, 6), format="csr")
LONG = sparse.diags([1.0, -2.5, 1.2], [-1, 0, 1], (200, 200), format="csc")
X = np.array([-1.0, -0.5, 0.1, 0.7, 1.5, 2.0])
WIDE = 3 * X
Y = np.array([0.3, 1.2, -0.4, 0.9, 2.5, 0.3])
ROWS = np.outer([1.0, -2.0], Y) + X


def spread(y, *shape):
    return np.sin(MIX[: np.prod(shape)] @ y).reshape(shape)


def positive(y, n):
    return spread(y, n, n) @ spread(y, n, n).T + np.eye(n)


def idioms_of_size(n):
    return {
        f"solve {n}": lambda y: np.linalg.solve(
            spread(y, n, n) + 3 * np.eye(n)[::-1], spread(y, n)
        ),
        f"det {n}": lambda y: (np.linalg.det(spread(y, n, n)), np.linalg.slogdet(-positive(y, n))),
        f"cholesky {n}": lambda y: np.linalg.cholesky(np.tril(positive(y, n)))[-1],
        f"eigvalsh {n}": lambda y: np.linalg.eigvalsh(spread(y, n, n)),
    }


LINEAR = idioms_of_size(2) | idioms_of_size(3) | idioms_of_size(5) | idioms_of_size(13)
LINEAR |= {
    "zero pivot": lambda y: np.linalg.solve([[0, y[0]], [y[1], y[2]]], y[3:5]),
    "inv": lambda y: (
        np.linalg.inv(positive(y, 3)),
        linalg.inv(positive(y, 2), check_finite=False),
    ),
    "batched": lambda y: np.linalg.solve(spread(y, 2, 2, 2) + 2 * np.eye(2), y[:2]),
    "complex solve": lambda y: np.linalg.solve(spread(y, 4, 4) + 2j * np.eye(4), y[:4]),
    "constant matrix": lambda y: (
        np.linalg.solve(FIXED, y),
        linalg.lu_solve(linalg.lu_factor(FIXED), y),
    ),
    "cho_solve": lambda y: (
        linalg.cho_solve(linalg.cho_factor(positive(y, 3)), y[:3]),
        linalg.cho_solve(linalg.cho_factor(FIXED @ FIXED.T + np.eye(6), lower=True), y),
    ),
    "triangular": lambda y: linalg.solve_triangular(positive(y, 3), y[:3], trans="T"),
    "banded": lambda y: linalg.solve_banded((1, 1), [y[:4], y[2:] + 6, y[1:5]], y[:4]),
    "norms": lambda y: [np.linalg.norm(y, order) for order in (None, 1, 2, 3, np.inf, -np.inf)],
    "matrix norms": lambda y: [
        linalg.norm(spread(y, 2, 3), order) for order in ("fro", 1, np.inf, 2)
    ],
    "norm along an axis": lambda y: np.linalg.norm(y.reshape(2, 3), axis=1, keepdims=True) ** 3,
    "matrix_power": lambda y: [np.linalg.matrix_power(positive(y, 2), n) for n in (0, 5, -2)],
    "eigh": lambda y: (
        np.linalg.eigh(spread(y, 3, 3)).eigenvalues,
        linalg.eigh(spread(y, 3, 3))[1] ** 2,
    ),
    "expm": lambda y: linalg.expm(3 * spread(y, 2, 2)),
    "lstsq": lambda y: (np.linalg.lstsq(spread(y, 6, 2), y), np.linalg.lstsq(FIXED[:, :3], y)[:2]),
    "pinv": lambda y: np.linalg.pinv(spread(y, 2, 3)),
    "block_diag": lambda y: linalg.block_diag(y[:2], spread(y, 2, 2)),
    "large constant product": lambda y: (
        (np.resize(y, 300) ** 2 @ DENSE)[:4] + (DENSE @ np.resize(y, 300))[:4]
    ),
    "large product": lambda y: (np.resize(y, (45, 41)) @ np.resize(y**2, (41, 43)))[0, :3],
    "mostly zeros": lambda y: (LONG.toarray() @ spread(y, 200))[:5],
    "sparse": lambda y: (
        LAPLACIAN @ y,
        LAPLACIAN.dot(y**2),
        LAPLACIAN * y,
        y @ LAPLACIAN,
        LAPLACIAN @ np.c_[y, -y],
    ),
    "scaled sparse": lambda y: (-y[0] * LAPLACIAN @ y, (LAPLACIAN * y[1] + LAPLACIAN.T).dot(X)),
    "sparse solve": lambda y: (spsolve(LAPLACIAN, y), splu(LONG).solve(spread(y, 200))[:3]),
}

FOURIER = {
    "fft": lambda y: (np.fft.fft(y), np.fft.ifft(y * 1j + y**2), np.fft.fft(y, 8, norm="ortho")),
    "real": lambda y: (
        np.fft.rfft(y),
        np.fft.irfft(y + 1j * y**2),
        scipy.fft.irfft(y, 7, norm="forward"),
    ),
    "prime": lambda y: (scipy.fft.fft(y, 7), np.fft.fft(y, 37)[:3]),
    "two axes": lambda y: (
        np.fft.fft2(y.reshape(2, 3)),
        np.fft.irfft2(np.fft.rfft2(spread(y, 3, 4)) ** 2),
    ),
    "many axes": lambda y: scipy.fft.ifftn(spread(y, 2, 3, 2), axes=(0, 1)),
    "shifts": lambda y: (np.fft.fftshift(y[:5]), scipy.fft.ifftshift(y[:5])),
    "spectral derivative": lambda y: np.fft.ifft(1j * np.fft.fftfreq(6) * np.fft.fft(y)).real * y,
}

KINDS = "linear nearest nearest-up previous next zero slinear quadratic cubic"
INTERPOLATORS = {
    f"interp1d {kind}": interpolate.interp1d(X, Y, kind, bounds_error=False, fill_value=(1, 2))
    for kind in KINDS.split()
} | {
    "interp1d in bounds": interpolate.interp1d(WIDE, ROWS),
    "interp1d extrapolated": interpolate.interp1d(X, ROWS, "cubic", fill_value="extrapolate"),
    "CubicSpline": interpolate.CubicSpline(X, ROWS, axis=1),
    "periodic": interpolate.CubicSpline(X, Y, bc_type="periodic"),
    "Pchip": interpolate.PchipInterpolator(X, Y),
    "Akima": interpolate.Akima1DInterpolator(WIDE, Y),
    "descending PPoly": interpolate.PPoly(FIXED[:3, :5], X[::-1]),
    "BSpline": interpolate.make_interp_spline(X, ROWS.T, k=4),
    "UnivariateSpline": interpolate.UnivariateSpline(X, Y, s=0.1, ext="const"),
}
CUBIC, TCK = interpolate.CubicSpline(X, Y), interpolate.splrep(X, Y)
SURFACE = interpolate.RegularGridInterpolator((WIDE, X), FIXED, bounds_error=False, fill_value=None)
INTERPOLATION = {name: (lambda y, f=f: f(y) * f(y[0]).sum()) for name, f in INTERPOLATORS.items()}
INTERPOLATION |= {
    "interp": lambda y: (np.interp(y, X, Y), np.interp(y[0], [0, 1], [2, 5], left=y[1], right=-1)),
    "interp of values": lambda y: (
        np.interp([-2, 0.3, 1.7], X, y),
        np.interp(y, X + y[0] / 9, y**2),
    ),
    "interp with a period": lambda y: np.interp(5 * y, X, Y, period=3.7),
    "interp with a step": lambda y: np.interp(y, [0, 1, 1, 2], [0, 0, 5, 6]),
    "long interp": lambda y: np.interp(
        np.arange(50) + 0.5 + spread(y, 50) / 3, range(200), spread(y, 200)
    )[:3],
    "derivatives": lambda y: (
        CUBIC(y, 2),
        INTERPOLATORS["BSpline"](y, 2),
        interpolate.splev(y, TCK, 1),
    ),
    "grid": lambda y: (SURFACE(y[:2]), SURFACE((y[0], y[1])), SURFACE(y.reshape(3, 2))),
    "interp1d of values": lambda y: [
        interpolate.interp1d(WIDE, y, kind)(y) for kind in ("linear", "cubic")
    ],
    "interp1d of knots": lambda y: interpolate.interp1d(y, y**2, fill_value="extrapolate")(X),
    "CubicSpline of values": lambda y: interpolate.CubicSpline(X, y, bc_type="natural")(y[:2]),
}

ON_THE_LINE = "erf erfc erfcx expit log_expit ndtr log_ndtr dawsn exprel j0 j1 i0 i1e gamma rgamma"
POSITIVE = "gammaln loggamma digamma y0 k1 k0e exp1 expi entr wrightomega"
SPECIAL = {
    "on the line": lambda y: [getattr(special, name)(y[:2]) for name in ON_THE_LINE.split()],
    "positive": lambda y: [getattr(special, name)(y[:2] ** 2 + 0.1) for name in POSITIVE.split()],
    "inverses": lambda y: [
        f(0.5 + y / 9) for f in (special.erfinv, special.erfcinv, special.logit, special.ndtri)
    ],
    "two arguments": lambda y: [
        f(2.5, y**2)
        for f in (special.jv, special.iv, special.gammainc, special.gammaincc, special.beta)
    ],
    "xlogy": lambda y: (special.xlogy(y, y**2), special.xlogy(0 * Y, y), special.xlog1py(y, y**2)),
    "softmax": lambda y: (special.softmax(y), special.logsumexp(400 * y.reshape(2, 3), axis=1)),
    "lambertw": lambda y: special.lambertw(y**2).real,
    "waves": lambda y: (
        signal.square(5 * y, 0.3),
        signal.sawtooth(5 * y),
        signal.sawtooth(5 * y, 0.5),
    ),
    "normal": lambda y: (
        stats.norm.pdf(y, y[0], 2),
        stats.norm.cdf(y),
        stats.norm(1, 2).logpdf(y),
        stats.norm(y[0]).sf(X),
    ),
    "quadrature": lambda y: (
        integrate.simpson(y, x=X),
        integrate.cumulative_trapezoid(y, X, initial=0),
    ),
}
IDIOMS = LINEAR | FOURIER | INTERPOLATION | SPECIAL


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(check, name):
    check(IDIOMS[name])


@pytest.mark.parametrize("name", ["solve 5", "det 5", "cholesky 5", "eigvalsh 3", "expm", "fft"])
def test_small_sizes_compile_to_native_code(model, name):
    assert is_small(model(IDIOMS[name]).function)


def test_fft_takes_n_log_n_operations(model):
    function = model(np.fft.fft, np.ones(960)).function
    assert not any(isinstance(block.op, Node) for block in function.blocks)
    assert function.work < 8 * 960 * np.log2(960)


def test_long_table_is_searched_and_stored_once(model):
    times = np.linspace(0, 10, 100_000)
    values = np.sin(times)
    rhs = model(
        lambda y: (
            np.interp(y[0] if y[1] > 0 else 0, times, values) + 0 * np.interp(y[2], times, values)
        )
    )
    assert len(rhs.parameters) < 200_100
    assert any(isinstance(block.op, Search) for block in rhs.function.blocks)
    assert is_small(rhs.function)
    assert rhs(np.full(6, 2.0)) == pytest.approx(np.sin(2.0), abs=1e-8)


@pytest.mark.parametrize("n", [2, 6])
def test_singular_matrix_raises_in_outer_code_and_under_jit(n):
    solve = rd.jit(lambda a: np.linalg.solve(a, np.ones(n)))
    assert solve(2 * np.eye(n)) == pytest.approx(0.5)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        solve(np.ones((n, n)))


def test_singular_matrix_fails_a_model_only_where_it_is_reached(model):
    rhs = model(lambda y: np.linalg.solve(np.diag(y[:2]), y[2:4]) if y[4] > 0 else y[:2])
    assert "test_scipy.py" in rhs.failures[0]
    assert "Singular" in rhs.failures[0]
    assert np.isnan(rhs([0, 1, 1, 1, 1, 1])).all()
    assert rhs([0, 1, 1, 1, -1, 1]).tolist() == [0, 1]


def test_reading_past_the_end_fails_a_model(model):
    measured = interpolate.interp1d([0, 2, 5], [0, 4, 4])
    rhs = model(lambda y: measured(y[0]))
    assert "outside the interpolation range" in rhs.failures[0]
    assert rhs(np.full(6, 5.0)) == 4
    assert np.isnan(rhs(np.full(6, 5.03)))


@pytest.mark.parametrize("n", [3, 5])
def test_second_derivative_of_log_determinant(n):
    hessian = rd.hessian(lambda d: np.linalg.slogdet(np.diag(d) + 1.0)[1])(np.arange(1.0, n + 1))
    inverse = np.linalg.inv(np.diag(np.arange(1.0, n + 1)) + 1.0)
    assert hessian == pytest.approx(-(inverse**2))


def test_squared_norm_is_smooth_at_zero():
    gradient = rd.grad(lambda v: np.linalg.norm(v) ** 2 + abs(v[0] + 1j * v[1]) ** 2 + v[0])
    assert gradient(np.zeros(2)).tolist() == [1, 0]
