"""rd.minimize's checkpoints, and its progress."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import retrodict as rd
from retrodict.runtime import progress

METHODS = {
    "L-BFGS-B": {"lower": -2, "upper": [0.9, 2]},
    "BFGS": {},
    "Nelder-Mead": {"steps": 30},
    "GD": {"steps": 12, "lower": 0},
    "Adam": {"steps": 12, "lower": -2, "upper": [0.9, np.inf], "learning_rate": 0.3},
}
START = [0.1, 1.0]


def valley(x, scale=100.0):
    if x[1] < -0.2:
        raise ValueError("outside the domain")
    return scale * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def counted(calls):
    return lambda x: calls.append(1) or valley(x)


def assert_same(result, expected):
    np.testing.assert_equal(dict(result), dict(expected))


@pytest.mark.parametrize("method", METHODS)
def test_an_interrupted_run_resumes_to_the_same_result(method, tmp_path):
    options = {"method": method, **METHODS[method]}
    steps, seen, calls = [], [], []
    whole = rd.minimize(valley, START, callback=steps.append, **options)
    options["checkpoint"] = tmp_path / "run.npz"

    def interrupt(x):
        seen.append(x)
        if len(seen) in (1, 7):
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            rd.minimize(counted(calls), START, callback=interrupt, **options)
    assert_same(rd.minimize(counted(calls), START, callback=interrupt, **options), whole)
    np.testing.assert_equal(seen, steps)
    assert len(calls) <= whole.nfev + 4

    calls.clear()
    assert_same(rd.minimize(counted(calls), START, **options), whole)
    assert len(calls) == 2


FIELD = """
import numpy as np, retrodict as rd
aim = np.linspace(1, 9, 200_000)
def run(**options):
    start = {"young": np.full(len(aim), 5.0), "speed": 1.0}
    loss = lambda p: np.sum((p["young"] - aim) ** 2) + p["speed"] ** 2
    return rd.minimize(loss, start, method="Adam", lower=0, upper={"young": 10}, steps=8,
                       learning_rate=0.1, **options)
"""


def test_a_killed_process_resumes_on_a_large_field(tmp_path):
    path = tmp_path / "run.npz"
    wait = "lambda intermediate_result: intermediate_result.nit == 3 and input('waiting\\n')"
    command = [sys.executable, "-c", f"{FIELD}run(checkpoint={str(path)!r}, callback={wait})"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline().strip() == b"waiting"
        child.kill()
    exec(FIELD, scope := {})
    seen = []
    assert_same(scope["run"](checkpoint=path, callback=seen.append), scope["run"]())
    assert len(seen) == 5
    assert path.stat().st_size < 7.1 * 8 * 200_000


@pytest.mark.parametrize("method", ["Adam", "L-BFGS-B"])
def test_the_first_format_resumes(method, tmp_path):
    path = tmp_path / "run.npz"
    path.write_bytes((Path(__file__).parents[1] / f"data/checkpoint_1_{method}.npz").read_bytes())
    seen, options = [], {"method": method, **METHODS[method]}
    result = rd.minimize(valley, START, checkpoint=path, callback=seen.append, **options)
    assert result.x == pytest.approx(rd.minimize(valley, START, **options).x)
    assert len(seen) == result.nit - 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "GD"}, "differs in `method`"),
        ({"x0": [0.1, 1.1]}, "differs in x0"),
        ({"x0": [0.1, 1.0, 0.0]}, "differs in x0"),
        ({"upper": 5}, "differs in its bounds"),
        ({"learning_rate": 0.1}, "differs in `learning_rate`"),
        ({"args": (99.0,)}, "another value or gradient"),
        ({"f": lambda x: valley(x) + x[1] - 1}, "another value or gradient"),
        ({"steps": 2}, "at step 3"),
    ],
)
def test_another_problem_is_refused(change, message, tmp_path):
    path = tmp_path / "run.npz"
    call = {"f": valley, "x0": START, "method": "Adam", "steps": 3, "checkpoint": path}
    rd.minimize(**call)
    before = path.read_bytes()
    with pytest.raises(rd.DataError, match=re.escape(message)):
        rd.minimize(**call | change)
    assert path.read_bytes() == before


def test_damage_is_refused_or_harmless(tmp_path):
    path = tmp_path / "run.npz"
    call = {"method": "Adam", "steps": 3, "checkpoint": path}
    whole = rd.minimize(valley, START, **call)
    good = path.read_bytes()
    flipped = [good[:i] + bytes([good[i] ^ 4]) + good[i + 1 :] for i in range(0, len(good), 37)]
    for content in [b"", b"t,y\n1,2\n", good[:-30], good[: len(good) // 2], *flipped]:
        path.write_bytes(content)
        try:
            outcome = rd.minimize(valley, START, **call)
        except rd.DataError as error:
            outcome = str(error)
        if isinstance(outcome, str):
            assert "damaged" in outcome
        else:
            assert content in flipped
            assert_same(outcome, whole)
        assert path.read_bytes() == content


def test_what_cannot_be_checkpointed_is_named(tmp_path):
    path = tmp_path / "run.npz"
    with pytest.raises(rd.DataError, match="L-BFGS-B takes a `checkpoint` for up to 1,000"):
        rd.minimize(np.sum, np.ones(1001), checkpoint=path)
    with pytest.raises(rd.DataError, match="Cannot read"):
        rd.minimize(valley, START, checkpoint=tmp_path)
    np.savez(path, header=json.dumps({"kind": "retrodict.minimize", "format": 99}).encode())
    with pytest.raises(rd.DataError, match="format 99"):
        rd.minimize(valley, START, checkpoint=path)


def test_time_left_counts_only_the_steps_of_this_run(tmp_path, capsys, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])

    def slow(x):
        clock[0] += 60
        return valley(x)

    options = {"method": "Adam", "checkpoint": tmp_path / "run.npz"}
    rd.minimize(valley, START, steps=10, **options)
    rd.minimize(slow, START, steps=20, **options)
    assert re.search(r"step 12 of 20, value \S+, 0:04:00, 0:08:00 left", capsys.readouterr().err)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    "change", [lambda x: np.sum((x - np.array(START)) ** 2), lambda x: 0 if x[0] == 0.1 else 1 / 0]
)
def test_a_function_that_differs_only_away_from_x0_is_refused(change, finished, method, tmp_path):
    path, seen = tmp_path / "run.npz", []
    options = {"method": method, "checkpoint": path, **METHODS[method]}
    rd.minimize(valley, START, **options | ({} if finished else {"steps": 6}))
    before = path.read_bytes()
    with pytest.raises(rd.DataError, match="at the last point saved"):
        rd.minimize(lambda x: valley(x) + change(x), START, callback=seen.append, **options)
    assert (path.read_bytes(), seen) == (before, [])


def test_a_function_that_draws_batches_resumes(tmp_path):
    def run(steps):
        random = np.random.default_rng(0)
        options = {"method": "Adam", "steps": steps, "checkpoint": tmp_path / "run.npz"}
        return rd.minimize(lambda x: (x - random.normal(3, 0.1)) ** 2, 0.0, **options)

    run(3)
    assert run(6).nit == 6
