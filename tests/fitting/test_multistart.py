"""Many starts: what they find, what they report, and that it does not matter where they run."""

import os
import threading

import numpy as np
import pytest
from cluster import local_client

import retrodict as rd
from retrodict.fitting.estimation import multistart

T = np.linspace(0, 6, 25)
WAVE = {"t": T, "y": np.cos(2.5 * T) + 0.05 * np.sin(17 * T**2)}


def spring(t, w=1.0, x0=0.5):
    return rd.solve_ivp(lambda t, y: [y[1], -w * w * y[0]], (0, 6), [x0, 0], t_eval=t).y[0]


def test_starts_are_seeded_counted_and_within_bounds():
    start = {"w": rd.Param(1.0, 0.1, 5)}
    result, again, other = (rd.fit(spring, WAVE, start=start, starts=16, seed=s) for s in (0, 0, 1))
    assert (result.success, result.warnings) == (True, [])
    assert result.params["w"] == pytest.approx(2.5, abs=0.01)
    assert result.agreeing == np.count_nonzero(result.starts < result.nll + 1e-3) > 1
    assert result.agreeing < 16
    assert f"{result.agreeing} of 16 starts agree" in result.summary()
    assert result.to_json() == again.to_json() != other.to_json()


def test_a_lone_best_start_and_a_twin_are_warned_of():
    lone = rd.fit(spring, WAVE, start={"w": rd.Param(2.5, 0.1, 50)}, starts=3)
    assert "Only 1 of 3 starts" in lone.warnings[0]

    def chain(t, a=1.0, b=0.5):
        return np.exp(-a * t) + np.exp(-b * t)

    twins = rd.fit(chain, {"t": T, "y": chain(T, 1.5, 0.3) + 0.01 * np.sin(17 * T**2)}, starts=20)
    assert twins.params["a"] > twins.params["b"]
    assert "other values that fit as well: a = 0.3" in twins.warnings[0]


def test_starts_at_which_the_model_fails():
    def blow_up(t, k=0.9):
        return rd.solve_ivp(lambda t, y: k * y**2, (0, 1.5), [1], t_eval=t).y[0]

    data = {"t": T[:6], "y": 1 / (1 - 0.6 * T[:6])}
    result = rd.fit(blow_up, data, starts=10)
    assert (result.params["k"], result.starts[0]) == (pytest.approx(0.6), np.inf)
    assert "and the model failed at" in result.summary()
    with pytest.raises(rd.SolveError, match=r"fails at its start \(k = 100\)"):
        rd.fit(blow_up, data, start={"k": 100}, starts=3)
    with pytest.raises(rd.DataError, match="no column 'z'"):
        rd.fit(lambda t, k=1.0: {"z": k * t}, data, starts=3)


@pytest.mark.parametrize(
    "options", [{"starts": 0}, {"starts": {"w": 1}}, {"seed": None}, {"client": 2}]
)
def test_bad_options_are_named(options):
    with pytest.raises(rd.DataError, match=next(iter(options))):
        rd.fit(spring, WAVE, **options)


def test_threads_change_nothing_and_are_kept_from_opaque_code(monkeypatch):
    monkeypatch.setattr(multistart, "WORTH_THREADS", -1)
    results, threads = [], set()

    def watched(t, w=1.0, x0=0.5):
        threads.add(threading.get_ident())
        return spring(t, w, x0)

    for count in "13":
        monkeypatch.setenv("RETRODICT_THREADS", count)
        results.append(rd.fit(watched, WAVE, starts=8, sigma="fit").to_json())
    assert results[0] == results[1]
    assert len(threads) > 1
    threads.clear()
    foreign = rd.opaque(lambda w: threads.add(threading.get_ident()) or np.cos(w * T))
    rd.fit(lambda t, w=2.0: foreign(w), WAVE, starts=4)
    assert len(threads) == 1


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_cluster_gives_the_local_result_though_a_worker_dies(tmp_path):
    home, mark = os.getpid(), tmp_path / "killed"

    def model(t, w=1.0, x0=0.5):
        if os.getpid() != home and w > 2 and not mark.exists():
            mark.touch()
            os._exit(1)
        return rd.solve_ivp(lambda t, y: [y[1], -w * w * y[0]], (0, 6), [x0, 0], t_eval=t).y[0]

    with local_client() as client:
        remote = rd.fit(model, WAVE, starts=12, client=client)
    assert mark.exists()
    assert remote.to_json() == rd.fit(model, WAVE, starts=12).to_json()
