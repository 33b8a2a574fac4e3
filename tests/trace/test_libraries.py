"""Splines through traced values, distributions and metrics, against SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import interpolate, sparse, special, stats
from sklearn import metrics
from support import both_modes, close, differences, final

import retrodict as rd
from retrodict.trace.library.scipy.distributions import DISTRIBUTIONS

X = np.array([-2.0, -0.5, 0.1, 0.7, 1.5, 3.0])
V = np.array([-1.0, 0.0, 1.0, 2.5])
Z = np.sin(np.add.outer(X, 2 * V))
AT = np.array([-1.3, 0.4, 2.2])
SURFACE = interpolate.RectBivariateSpline(X, V, Z)
FACETS = interpolate.RectBivariateSpline(X, V, Z, kx=1, ky=1)
CUBIC = interpolate.RegularGridInterpolator((X, V), Z, "cubic", bounds_error=False, fill_value=None)

BUILDERS = {
    "interp1d": lambda y: interpolate.interp1d(X, y),
    "cubic interp1d": lambda y: interpolate.interp1d(X, y, "cubic"),
    "CubicSpline": lambda y: interpolate.CubicSpline(X, y, bc_type="natural"),
    "given ends": lambda y: interpolate.CubicSpline(X, y, bc_type=((1, y[0] ** 2), "natural")),
    "its derivative": lambda y: interpolate.CubicSpline(X, y).derivative(),
    "its antiderivative": lambda y: interpolate.CubicSpline(X, y).antiderivative(),
    "Pchip": lambda y: interpolate.PchipInterpolator(X, y),
    "Akima": lambda y: interpolate.Akima1DInterpolator(X, y),
    "Hermite": lambda y: interpolate.CubicHermiteSpline(X, y, y[::-1]),
    "make_interp_spline": lambda y: interpolate.make_interp_spline(X, y, bc_type="clamped"),
    "BSpline": lambda y: interpolate.BSpline(np.arange(-4.0, 5), y, 2).derivative(),
    "FITPACK": lambda y: interpolate.InterpolatedUnivariateSpline(X, y, k=2),
    "UnivariateSpline": lambda y: interpolate.UnivariateSpline(X, y, s=0),
    "its slope": lambda y: interpolate.UnivariateSpline(X, y, s=0).derivative(),
    "splrep": lambda y: (lambda tck: lambda x: interpolate.splev(x, tck))(interpolate.splrep(X, y)),
    "poly1d": np.poly1d,
    "sparse": lambda y: (lambda A: lambda x: (A @ np.ravel(x))[0])(y[0] * sparse.eye(1)),
}
IDIOMS = {
    "ev": lambda y: [SURFACE.ev(y[0], y[1]), FACETS.ev(y[:3], y[3:]), SURFACE.ev(3 * y[2], 0.5)],
    "grid": lambda y: [SURFACE(y[0], y[1]), SURFACE(np.sort(y[:3]), V[:2])],
    "slopes": lambda y: SURFACE(y[0], y[1] / 2, dx=1, dy=1, grid=False),
    "bisplev": lambda y: interpolate.bisplev(y[0], y[1], [*SURFACE.tck, 3, 3]),
    "traced table": lambda y: interpolate.RectBivariateSpline(X, V, Z * y[:, None]).ev(y[0], 0.3),
    "cubic grid": lambda y: CUBIC(y[:2]),
    "traced grid": lambda y: interpolate.RegularGridInterpolator((X, V[::-1]), Z * y[0])(
        [y[1], 1.2]
    ),
    "interpn": lambda y: interpolate.interpn((X, V), Z, (y[0], y[1] / 2)),
    "integral": lambda y: interpolate.CubicSpline(X, y).integrate(0, y[0]),
    "FITPACK's integral": lambda y: interpolate.UnivariateSpline(X, y, s=0).integral(-3, y[0]),
    "by keyword": lambda y: [
        stats.norm.logpdf(x=X, loc=y),
        stats.poisson(np.exp(y[0])).logpmf(k=2),
        stats.norm.isf(q=0.2, scale=np.exp(y)),
        stats.multivariate_normal.logpdf(X, y, 2.0, allow_singular=True),
    ],
    "divergences": lambda y: [
        special.kl_div(abs(V), np.exp(y[:4])),
        special.pseudo_huber(0.7, y),
        metrics.mean_poisson_deviance(abs(V), np.exp(y[:4])),
        metrics.mean_gamma_deviance(X + 3, y + 2),
        metrics.mean_tweedie_deviance(X + 3, y + 2, power=1.5),
        metrics.mean_pinball_loss(X, y, alpha=0.3),
    ],
    "frozen": lambda y: [stats.gamma(2 + y[0], scale=2).logpdf(3.0), stats.t(4).logpdf(y)],
    "multivariate": lambda y: [
        stats.multivariate_normal.logpdf(Z[:, :2], y[:2], np.eye(2) * 3 + y[2] / 2),
        stats.multivariate_normal(y[:3], np.exp(y[3:])).pdf(AT),
        stats.multivariate_normal([0, 1], [[2, 1], [1, 2]]).logpdf(y[:2]),
        stats.dirichlet.logpdf([0.2, 0.3, 0.5], np.exp(y[:3])),
        stats.multinomial.logpmf([1, 3], 4, np.exp(y[:2]) / np.exp(y[:2]).sum()),
    ],
    "metrics": lambda y: [
        getattr(metrics, name)(X + 3, y + 2)
        for name in metrics.__all__
        if name.endswith("error") or name in ("r2_score", "explained_variance_score")
        if name != "coverage_error"
    ],
    "weighted": lambda y: [
        metrics.r2_score(Z[:3, :2], y.reshape(3, 2), multioutput="variance_weighted"),
        metrics.mean_squared_error(X, y, sample_weight=X**2),
        metrics.mean_absolute_error(Z[:3, :2], y.reshape(3, 2), multioutput="raw_values"),
    ],
}


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(check, name):
    check(IDIOMS[name])


@pytest.mark.parametrize("name", list(BUILDERS)[:-1])
def test_interpolator_of_traced_values(check, name):
    check(lambda y: BUILDERS[name](y)(AT + y[0] / 9), model=False)


@pytest.mark.parametrize("name", ["interp1d", "Pchip", "splrep", "poly1d", "sparse"])
def test_interpolator_built_outside_a_model_and_read_in_it(name):
    def area(y):
        table = BUILDERS[name](y)
        return final(lambda t, _: [table(t)], 2, [0.0], rtol=1e-11)[0]

    y = np.array([0.3, 1.2, -0.4, 0.9, 2.5, 0.2])
    close(rd.grad(area)(y), differences(area, y, 1e-4), 1e-6, 1e-7)


SHAPES = {"n": 9, "p": 0.35, "a": 0.8, "b": 2.5, "c": 1.7, "s": 0.6, "df": 3.5, "mu": 1.4}
SHAPES |= {"dfn": 3.0, "dfd": 7.5, "beta": 1.5, "K": 0.7, "kappa": 2.0}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution_inside_and_outside_its_support(name):
    family = getattr(stats, name)
    names = (family.shapes or "").replace(",", " ").split()
    discrete = hasattr(family, "pmf")
    x = np.array([-1, 0, 1, 2, 2.5, 7, 12] if discrete else [-1.5, 0.4, 1.1, 1.7, 2.9, 9.0])
    methods = ["logpmf", "pmf"] if discrete else ["logpdf", "pdf"]
    methods += ["cdf", "logsf"] * (DISTRIBUTIONS[name].cdf is not None)
    whole = {"n"} if name in ("binom", "betabinom") else set()

    def f(k, method):
        # The incomplete gamma function has no derivative by its shape.
        held = whole | ({"a", "df"} if "p" not in method else set())
        shapes = {key: SHAPES[key] * (1 if key in held else k) for key in names}
        shapes |= {"a": 2} if name == "erlang" else {}
        shapes |= {"c": 0.3 * k} if name in ("triang", "genextreme") else {}
        place = {} if discrete else {"loc": 0.1 * k, "scale": 1.3 * k}
        return getattr(family, method)(x, **shapes, **place)

    for method in methods:
        with np.errstate(all="ignore"):
            expected, slopes = f(1.0, method), differences(lambda k: f(k, method), 1.0)  # noqa: B023
        close(rd.jit(f)(1.0, method)[expected > -700], expected[expected > -700], 1e-10)
        finite = expected > -700
        close(rd.jacobian(lambda k: f(k, method)[finite])(1.0), slopes[finite], 1e-6, 1e-8)  # noqa: B023


def test_invalid_parameters_give_nan_and_unknown_distributions_are_refused():
    assert np.isnan(rd.jit(lambda k: stats.poisson.logpmf(2, k))(-1.0))
    with pytest.raises(rd.TraceError, match=r"stats\.rice\.logpdf is not traced"):
        rd.grad(lambda k: stats.rice.logpdf(1.0, k))(1.0)


@both_modes
def test_a_density_drives_a_model_from_the_edge_of_its_support(mode):
    def absorbed(scale):
        return final(lambda t, y: [stats.gamma.pdf(t, 2, scale=scale)], 1, [0.0], rtol=1e-10)[0]

    close(rd.value_and_grad(absorbed, mode=mode)(1.0), [1 - 2 / np.e, -1 / np.e])


@both_modes
def test_power_by_logarithms_from_zero(mode):
    def absorbed(n):
        return final(lambda t, y: [np.exp(n * np.log(t))], 2, [0.0], rtol=1e-10)[0]

    close(rd.grad(absorbed, mode=mode)(2.0), 8 / 3 * np.log(2) - 8 / 9)
    t = np.arange(3.0)
    slopes = rd.jacobian(lambda n: np.exp(n * np.log(t)), mode=mode)
    with np.errstate(divide="ignore"):
        close(slopes(2.0), [0, 0, 4 * np.log(2)])


@both_modes
@pytest.mark.parametrize("wrap", [lambda f: f, rd.jit])
def test_root_of_what_is_always_zero(mode, wrap):
    times = np.arange(4.0)

    def roots(p):
        rate = lambda t, y: [p[0] * (t > p[1])]  # noqa: E731
        y = rd.solve_ivp(rate, (0, 3), [0.0], t_eval=times).y[0]
        return np.sqrt(y) + np.hypot(y, 0 * y) + np.linalg.norm([y, y], axis=0)

    slopes = wrap(rd.jacobian(roots, mode=mode))
    for p in ([2.0, -0.5], [2.0, 0.5], [3.0, 1.5]):
        close(slopes(np.array(p)), differences(roots, p), 1e-6, 1e-9)
    with pytest.warns(rd.GradientWarning, match="not finite"):
        wrap(rd.grad(lambda x: np.cbrt(x**3), mode=mode))(0.0)
