"""Right-hand sides f(t, y, p) of a few hundred states, in the styles that users write."""

import numpy as np
import scipy.sparse

from retrodict.graph.function import define
from retrodict.trace.array import Traced, lift
from retrodict.trace.python.adapt import adapt
from retrodict.trace.tape import recording

N = 15  # Cells along a side.
RANDOM = np.random.default_rng(0)


def traced(f, *sizes):
    def body(graph, *inputs):
        with recording() as tape:
            tape.graph = graph
            return [lift(adapt(f)(*[Traced(tape, slots) for slots in inputs])).slots]

    return define(body, *sizes)


def brusselator(t, y, p, diffusion=2.0):
    u, v = y.reshape(2, *p.shape)

    def laplacian(a):
        return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a

    du = 1 + u * u * v - (p + 1) * u + diffusion * laplacian(u)
    return np.concatenate([du, p * u - u * u * v + diffusion * laplacian(v)]).ravel()


def rolled(t, y, p):
    return brusselator(t, y, p.reshape(N, N))


def looped(t, y, p):
    """The same, cell by cell."""
    (u, v), rates = y.reshape(2, N, N), np.zeros((2, N, N))
    for i in range(N):
        for j in range(N):
            k, reaction = p[i * N + j], u[i, j] ** 2 * v[i, j]
            for field, a in enumerate((u, v)):
                around = a[i - 1, j] + a[(i + 1) % N, j] + a[i, j - 1] + a[i, (j + 1) % N]
                rates[field, i, j] = 2 * (around - 4 * a[i, j])
            rates[0, i, j] += 1 + reaction - (k + 1) * u[i, j]
            rates[1, i, j] += k * u[i, j] - reaction
    return rates.ravel()


def interleaved(t, y, p):
    """Two species side by side in each cell of a line, with boundary assignments."""
    u, v, rates = y[0::2], y[1::2], np.empty_like(y)
    source = p * np.exp(-1 / u) * np.tanh(v) * np.cos(t)
    rates[2:-2:2] = np.diff(u, 2) + source[1:-1]
    rates[3:-2:2] = np.diff(v**1.7, 2) - np.sin(source[1:-1])
    rates[:2], rates[-2:] = 0, y[-4:-2] - y[-2:]
    return rates


def mean_field(t, y, p):
    """Long sums, whose result every rate reads."""
    a, b = y.reshape(2, -1)
    return np.concatenate([np.mean(p * b) - a * b, np.log(a).sum() / len(a) - b])


def totalled(t, y, p):
    """Running totals in a loop. The last state has a full row in the Jacobian."""
    rates, total = [], 0.0
    for i in range(len(y) - 1):
        rates.append(y[i - 1] - p[i // 2] * y[i] ** 2)
        total -= 0.01 * p[i // 2] * y[i]
    return [*rates, total + 1 - y[-1]]


_LEFT, _RIGHT, _MADE = RANDOM.integers(2 * N * N, size=(3, 4 * N * N))
_STOICHIOMETRY = sum(
    sign * scipy.sparse.eye_array(2 * N * N, format="csc")[:, species]
    for sign, species in ((-1, _LEFT), (-1, _RIGHT), (1, _MADE))
)


def network(t, y, p):
    """Reactions A + B → C between random species, by index arrays."""
    flux, rates = 0.1 * np.tile(p, 4) * y[_LEFT] * y[_RIGHT], np.zeros_like(y)
    np.subtract.at(rates, _LEFT, flux)
    np.subtract.at(rates, _RIGHT, flux)
    np.add.at(rates, _MADE, flux)
    return rates


def stoichiometric(t, y, p):
    return _STOICHIOMETRY @ (0.1 * np.tile(p, 4) * y[_LEFT] * y[_RIGHT])


def reaction_by_reaction(t, y, p):
    rates = [0.0] * len(y)
    for i, (a, b, c) in enumerate(zip(_LEFT, _RIGHT, _MADE, strict=True)):
        flux = 0.1 * p[i % len(p)] * y[a] * y[b]
        rates[a] -= flux
        rates[b] -= flux
        rates[c] += flux
    return rates


_SECOND = np.eye(2 * N * N, k=1) + np.eye(2 * N * N, k=-1) - 2 * np.eye(2 * N * N)


def tabled(t, y, p):
    """A full array that is mostly zeros, and tables in the time and in the state."""
    drive = np.interp(t, [-1, 3, 9], p[:3])
    return _SECOND @ y + drive * np.repeat(p, 2) - np.sqrt(y) * np.interp(y[0], [-9, 9], p[3:5])


_MIXING = RANDOM.normal(size=(N, 48)) / 4


def layered(t, y, p):
    """Dense layers on a batch: a fixed one, and one of parameters."""
    batch = np.tanh(y.reshape(-1, N) @ p.reshape(N, N).T / N)
    return (np.tanh(batch @ _MIXING) @ _MIXING.T).ravel() - y


STYLES = [
    rolled,
    looped,
    interleaved,
    mean_field,
    totalled,
    network,
    stoichiometric,
    reaction_by_reaction,
    tabled,
    layered,
]
START, PARAMETERS = RANDOM.uniform(1, 2, 2 * N * N), RANDOM.uniform(1, 2, N * N)
