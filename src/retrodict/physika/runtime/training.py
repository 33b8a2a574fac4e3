"""`train` and `evaluate`: gradient descent on the real fields of an instance."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import Place, Trap
from . import derivatives, watching
from .values import (
    Array,
    Group,
    Instance,
    Reach,
    Value,
    call,
    copied,
    described,
    is_array,
    numeric,
    plain,
)


def checked(model: Value, inputs: Value, targets: Value) -> tuple[Instance, Array, Array]:
    if type(model) is not Instance or "λ" not in model.kind.methods:
        raise Trap(f"An instance with `λ` is needed, and this is {described(model)}.")
    if not (is_array(inputs) and is_array(targets)) or not 0 < len(inputs) == len(targets):
        raise Trap(f"Each input needs a target: {described(inputs)} and {described(targets)}.")
    return model, inputs, targets


def loss_reach(model: Instance) -> Reach:
    methods = model.kind.methods
    return methods["λ"].reach | methods.get("loss", methods["λ"]).reach | Reach(loops=True)


def loss(model: Instance, inputs: Array, targets: Array) -> Any:
    """The sum over the samples of the method `loss`, or else of the squared error."""
    method, total = model.kind.methods.get("loss"), 0.0
    for k in range(len(inputs)):
        x = inputs[k]
        if method is not None and method.least == 4:  # It may differentiate by the input.
            x = watching.watch_copy(x)
        predicted = call(model, x)
        if method is None:
            each = (numeric(predicted) - targets[k]) ** 2
        else:
            each = call(method, model, predicted, targets[k], *[x] * (method.least == 4))
        total = total + np.sum(numeric(each))
    return total


def descent(place: Place, model: Instance, inputs: Array, targets: Array, rate: Value) -> Any:
    """The loss, then the real fields after one step."""
    fields = Group(watching.watch_copy(model.fields[name]) for name in model.learnable)
    moved = Instance(model.kind, model.fields | dict(zip(model.learnable, fields, strict=True)))
    value = loss(moved, inputs, targets)
    slopes = derivatives.total(place, value, fields)
    return Group([value, *[x - rate * slope for x, slope in zip(fields, slopes, strict=True)]])


def train(
    step: Callable[[Instance], Group], model: Instance, epochs: int, compact: Callable[[], None]
) -> Instance:
    """A trained copy. Progress goes to standard error."""
    if not model.learnable:
        raise Trap(f"`train` changes fields of type ℝ, and a {model.kind.name} has none.")
    model = Instance(model.kind, {k: copied(x) for k, x in model.fields.items()})
    for epoch in range(epochs):
        value, *moved = step(model)
        model.fields.update(zip(model.learnable, moved, strict=True))
        compact()
        if epoch % max(1, epochs // 10) == 0 or epoch == epochs - 1:
            print(f"  Epoch {epoch}: Loss = {plain(value):.6f}", file=sys.stderr)
    return model


def update(owner: Instance, rate: Value, *given: Value) -> dict[str, Any]:
    """The fields after a step of descent, for the method `update` that every class has."""
    slopes: Sequence[Any] = given[0] if type(given[0]) is Group else given
    if len(slopes) != len(owner.learnable):
        raise Trap("`update` takes a rate, and a gradient for each of `.learnable_params`.")
    return {k: owner.fields[k] - rate * g for k, g in zip(owner.learnable, slopes, strict=True)}
