"""The hybrid problems, against losses, gradients and event times computed without Retrodict."""

import json
from pathlib import Path

import numpy as np
import pytest
from hybrid_problems import PROBLEMS
from support import both_modes, close

import retrodict as rd

REFERENCES = json.loads((Path(__file__).parents[1] / "data" / "hybrid.json").read_text())
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


@both_modes
@pytest.mark.parametrize("name", REFERENCES)
def test_loss_and_gradient(name, mode):
    problem, expected = PROBLEMS[name], REFERENCES[name]
    loss, gradient = rd.value_and_grad(problem.loss(**TIGHT), mode=mode)(problem.guess)
    tolerance = 1e-5 if name == "robertson" else 1e-6
    close(loss, expected["loss"], tolerance)
    close(gradient, expected["gradient"], tolerance)


@pytest.mark.parametrize("name", [name for name in REFERENCES if REFERENCES[name]["event_ids"]])
def test_events(name):
    problem, expected = PROBLEMS[name], REFERENCES[name]
    found = problem.solve(problem.guess, **TIGHT).t_events
    times, ids = np.concatenate(found), np.repeat(range(len(found)), list(map(len, found)))
    assert ids[times.argsort()].tolist() == expected["event_ids"]
    close(np.sort(times), expected["event_times"], 1e-8)


@both_modes
@pytest.mark.parametrize("name", ["cauer", "rectifier"])
def test_stiff_method_gives_the_same_gradient(name, mode):
    problem = PROBLEMS[name]
    gradient = rd.grad(problem.loss(method="Radau", **TIGHT), mode=mode)(problem.guess)
    close(gradient, REFERENCES[name]["gradient"])


def test_replay_does_not_remember_the_last_solve():
    problem = PROBLEMS["rectifier"]
    replay = rd.jit(rd.grad(problem.loss(**TIGHT)))
    replay(problem.true)
    first = replay(problem.guess)
    replay(problem.true)
    assert (replay(problem.guess) == first).all()
    close(first, REFERENCES["rectifier"]["gradient"])
