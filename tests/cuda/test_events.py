"""The CPU's tests of events and switches, run again with each solve as an ensemble on a GPU.

A new test in one of those modules runs here too, unless it is listed below. Each model costs a
compile, so of a test's parameters only the first runs by default, and the others are `slow`.
"""

import sys
from dataclasses import replace
from functools import cached_property

import numpy as np
import pytest
from integrate import (
    test_edges,
    test_events,
    test_features,
    test_instants,
    test_switches,
    test_touching,
)

import retrodict as rd
from retrodict.integrate.model.event import as_events

CPU_ONLY = {
    "an ensemble keeps no steps, and no log of its events": [
        "test_bounce_times_and_heights",
        "test_scipy_event_functions_behave_as_in_scipy",
        "test_chattering_ends",
        "test_the_times_of_doses_are_in_the_order_of_the_solve",
        "test_no_ball_falls_through_as_its_bounces_accumulate",
    ],
    "it finds the time of each event by a solve of its own, and these have hundreds": [
        "test_rapid_guard_on_an_easy_state",
        "test_a_brief_approach_is_found_wherever_it_is",
    ],
    "a GPU has no derivatives by the times of the span or the samples": [
        "test_times_move_rightly_on_a_stiff_problem",
        "test_a_start_on_a_switch_moves_with_it",
    ],
    "a GPU runs neither Python nor the trapezoidal adjoint": [
        "test_so_it_has_at_a_branch_with_foreign_code",
        "test_so_it_has_under_the_trapezoidal_rule",
    ],
    "it takes each use of a number as a direction of its own, and so doubts their order": [
        "test_one_lag_in_two_places_moves_both_together"
    ],
    "an ensemble's warnings name members, and not events": ["test_warnings_name_events_and_times"],
    "its model is too large for a thread": ["test_the_adjoint_of_many_doses"],
    "each number of doses is another kernel": ["test_any_doses_superpose"],
}
TESTS = {
    name: test
    for module in (test_events, test_switches, test_edges, test_touching)
    for name, test in vars(module).items()
    if name.startswith("test_")
}
for names in CPU_ONLY.values():
    for name in names:
        del TESTS[name]
globals().update(TESTS)
test_a_pulse_has_its_derivatives = test_features.test_a_pulse_has_its_derivatives
test_a_pulse_in_time_has_its_area = test_features.test_a_pulse_in_time_has_its_area
test_a_hidden_sign_has_its_jump = test_features.test_a_hidden_sign_has_its_jump
test_a_blow_passes_through_balls_that_touch = (
    test_instants.test_a_blow_passes_through_balls_that_touch
)
test_nan_that_decides_nothing_does_no_harm = (
    test_instants.test_nan_that_decides_nothing_does_no_harm
)


class GpuSolution:
    """What `solve_ivp` would return. Without `t_eval`, its `t` and `y` are only the last ones."""

    def __init__(self, fun, t_span, y0, t_eval=None, events=None, args=(), **options):
        def bound(function):
            return function and (lambda t, y, p, *last: function(t, y, *args, *last))

        def solve(events):
            times = [] if t_eval is None else t_eval
            given = bound(fun), t_span, y0, [], times
            return rd.solve_ensemble(*given, events=events, device="cuda", **options)

        self.solve = solve
        self.events = [
            replace(x, guard=bound(x.guard), reset=bound(x.reset), when=bound(x.when))
            if x.times is None
            else rd.Event.at(x.times, bound(x.reset), x.values)
            for x in as_events(events)
        ]
        self.runs = runs = solve(self.events)
        self.t = runs.t_end if t_eval is None else runs.t
        self.y = runs.y_end.T if t_eval is None else runs.y[0]

    success = property(lambda self: self.runs.success[0])
    status = property(lambda self: self.runs.status[0])

    @cached_property
    def t_events(self):
        return [np.array([*self.times_of(i)]) for i in range(len(self.events))]

    def times_of(self, i):
        """Its k-th time is where a solve ends if that occurrence is terminal."""
        for count in range(1, 20):
            events = [*self.events]
            events[i] = replace(events[i], terminal=count)
            if (runs := self.solve(events)).status[0] != 1:
                return
            yield runs.t_end[0]


@pytest.fixture(autouse=True)
def solve_on_a_gpu(cupy, monkeypatch):
    monkeypatch.setattr(rd, "solve_ivp", GpuSolution)
    if stand_in := sys.modules.get("host_cuda"):
        monkeypatch.setattr(stand_in, "CHECK_WITH_NVRTC", False)
