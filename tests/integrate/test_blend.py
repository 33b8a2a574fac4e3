import numpy as np
import pytest
from hybrid_problems import PROBLEMS
from scipy.special import expit
from support import both_modes, close, differences, runs_of

import retrodict as rd

CAUER = PROBLEMS["cauer"]
TIGHT = {"rtol": 1e-11, "atol": 1e-13}


def sawtooth(rate, t, span, terminal=False, **options):
    """x rises at this rate from 0 to 1, and falls back; z is its square."""
    fall = rd.Event(lambda t, x, z: x[0] - 1, lambda t, x, z: [0], terminal=terminal)
    return rd.solve_dae(
        lambda t, x, z: [rate], lambda t, x, z: z - x**2, span, [0], [0],
        t_eval=t, events=fall, **options,
    )  # fmt: skip


def blended_sawtooth(rate, t, end, beta):
    """The definition, over all segments."""
    a = np.arange(np.ceil(end * rate - 1e-9))[:, None] / rate
    b = np.minimum(a + 1 / rate, end)
    weights = expit(beta * (t - a)) * expit(beta * (b - t))
    x = rate * (np.clip(t, a, b) - a)
    return (weights * np.array([x, x**2])).sum(axis=1) / weights.sum(axis=0)


def blended_cauer_loss(**options):
    data = CAUER.solve(CAUER.true, blend=150, **TIGHT).x
    return lambda p: np.mean((CAUER.solve(p, blend=150, **options).x - data) ** 2)


@pytest.mark.parametrize("beta", [0.5, 20, 1000])
def test_blending_follows_its_definition(beta):
    t = np.random.default_rng(0).permutation(np.linspace(0, 20, 401))
    sol = sawtooth(1.27, t, (0, 20), blend=beta)
    close(sol.y, blended_sawtooth(1.27, t, 20, beta), atol=1e-9)
    close(sol.y, np.vstack([sol.x, sol.z]), 0)
    close(sol.y_events[0], 1)


def test_blending_backward_in_time():
    t = np.linspace(0, 5, 41)
    close(sawtooth(-1.27, -t, (0, -5), blend=9).y, blended_sawtooth(1.27, t, 5, 9), atol=1e-9)


def test_blending_at_the_solvers_own_steps():
    sol = sawtooth(1.27, None, (0, 5), blend=9)
    close(sol.y, blended_sawtooth(1.27, sol.t, 5, 9), atol=1e-9)


def test_no_segment_follows_a_terminal_event():
    sol = sawtooth(1.27, np.linspace(0, 5, 41), (0, 5), terminal=3, blend=9)
    close(sol.y, blended_sawtooth(1.27, sol.t, 3 / 1.27, 9), atol=1e-9)


def test_without_events_nothing_is_blended():
    close(sawtooth(1.0, [0, 0.4], (0, 0.5), blend=2).x, [[0, 0.4]])


def test_a_sample_is_continuous_as_an_event_passes_it():
    values = [sawtooth(1 + gap, [1.0], (0, 1.5), blend=50).x for gap in (-1e-9, 0, 1e-9)]
    close(values, 0.5)


@both_modes
@pytest.mark.parametrize("gradient", ["solver", "trapezoidal"])
def test_derivatives_of_blended_samples(mode, gradient):
    t = np.linspace(0, 0.99, 30)

    def samples(p):
        return sawtooth(p[0], p[1] * t, (0, p[1]), blend=9, gradient=gradient).y

    p = np.array([1.27, 3.0])
    exact = differences(lambda p: blended_sawtooth(p[0], p[1] * t, p[1], 9), p)
    close(rd.jacobian(samples, mode=mode)(p), exact, atol=1e-7)


def test_replay_lets_events_pass_samples_and_notices_those_that_come_near():
    t = np.linspace(0, 40, 500)

    @rd.jit
    def samples(rate):
        return sawtooth(rate, t, (0, 40), blend=100).y

    with runs_of(samples.__wrapped__) as traces:
        for rate in (0.501, 0.502, 0.503):
            close(samples(rate), blended_sawtooth(rate, t, 40, 100), atol=1e-9)
    assert len(traces) == 1
    close(samples(0.524), blended_sawtooth(0.524, t, 40, 100), atol=1e-9)  # As many events.


def test_many_events_and_samples():
    """Every sample against every segment would be 10⁸ pairs."""
    t = np.linspace(0, 5000, 20000)
    value, slope = rd.value_and_grad(lambda r: sawtooth(r, t, (0, 5000), blend=200).x.mean())(1.01)
    close(value, 0.5, 1e-2)
    assert np.isfinite(slope)


def test_the_papers_loss_at_its_guess():
    close(blended_cauer_loss(**TIGHT)(CAUER.guess), 0.00719815, rtol=0, atol=5e-9)


@pytest.mark.parametrize(("options", "papers"), [({}, 1.69e-6), ({"adjoint_step": 0.02}, 4.00e-4)])
def test_the_papers_fit(options, papers):
    loss = rd.jit(blended_cauer_loss(**options))
    result = rd.minimize(loss, CAUER.guess, method="Adam", steps=500, learning_rate=0.01)
    close(loss(result.x), result.fun, 1e-3)
    assert result.fun == result.history.min() <= papers


@pytest.mark.parametrize("blend", [0, -1, np.inf, np.nan, "soft"])
def test_bad_blends_are_named(blend):
    with pytest.raises(rd.DataError, match="blend must be"):
        sawtooth(1.0, [1], (0, 1), blend=blend)
