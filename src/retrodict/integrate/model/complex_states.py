"""A model with complex states, as one with their real parts and then their imaginary parts."""

from typing import Any

import numpy as np

from ...trace.array import Array, has_traced, lift
from ...trace.python.adapt import adapt
from .event import UserFunction
from .tracing import UserModel


def parts_of(value: Any) -> Array:
    value = np.ravel(lift(value) if has_traced(value) else value)
    return np.concatenate([value.real, value.imag])


def from_parts(y: Array) -> Array:
    return y[: len(y) // 2] + 1j * y[len(y) // 2 :]


def in_parts(model: UserModel) -> UserModel:
    def split(function: UserFunction) -> UserFunction:
        return lambda *arguments: parts_of(adapt(function)(*arguments))

    def call(function: UserFunction, t: object, y: Array, *last: object) -> object:
        return model.call(function, t, from_parts(y), *last)

    events = [event.with_reset(split) for event in model.events]
    return UserModel(split(model.rate), None, events, call, 2 * model.n, from_parts)
