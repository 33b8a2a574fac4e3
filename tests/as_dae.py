"""`solve_ivp`'s calling convention on `solve_dae`, whose options it lacks."""

import numpy as np

import retrodict as rd


def _without_z(function):
    return function and (lambda t, x, z, *more: function(t, x, *more))


def _event(event):
    reset = _without_z(event.reset)
    if event.times is not None:
        return rd.Event.at(event.times, reset, event.values)
    guard, when = _without_z(event.guard), _without_z(event.when)
    return rd.Event(guard, reset, event.direction, event.terminal, when)


def solve_as_dae(fun, t_span, y0, events=(), **options):
    events = [_event(event) for event in (events if np.iterable(events) else [events])]
    return rd.solve_dae(_without_z(fun), None, t_span, y0, [], events=events, **options)
