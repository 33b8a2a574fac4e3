"""`train` and `evaluate`: gradient descent on the real fields of an instance."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...trace.array import Traced
from ..errors import Place, Trap
from . import derivatives, watching
from .values import Group, Instance, Reach, call, described, numeric, plain, shape_of


def checked(model: Any, inputs: Any, targets: Any) -> Reach:
    """What the loss of this model can reach."""
    if type(model) is not Instance or "λ" not in model.kind.methods:
        raise Trap(f"An instance with `λ` is needed, and this is {described(model)}.")
    counts = {shape_of(x)[:1] for x in (inputs, targets)}
    if len(counts) > 1 or counts & {(), (0,)}:
        raise Trap(f"Each input needs a target: {described(inputs)} and {described(targets)}.")
    methods = model.kind.methods
    return methods["λ"].reach | methods.get("loss", methods["λ"]).reach | Reach(loops=True)


def loss(model: Instance, inputs: Any, targets: Any) -> Any:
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


def descent(place: Place, model: Instance, inputs: Any, targets: Any, rate: Any) -> Any:
    """The loss, then the real fields after one step."""
    fields = Group(watching.watch_copy(model.fields[name]) for name in model.learnable)
    moved = Instance(model.kind, model.fields | dict(zip(model.learnable, fields, strict=True)))
    value = loss(moved, inputs, targets)
    slopes = derivatives.total(place, value, fields)
    return Group([value, *[x - rate * slope for x, slope in zip(fields, slopes, strict=True)]])


def train(
    step: Callable[..., Any], model: Instance, epochs: int, compact: Callable[[], None]
) -> Instance:
    """A trained copy. Progress goes to standard error."""
    if not model.learnable:
        raise Trap(f"`train` changes fields of type ℝ, and a {model.kind.name} has none.")
    fields = {
        k: x.__copy__() if type(x) in (Traced, np.ndarray) else x for k, x in model.fields.items()
    }
    model = Instance(model.kind, fields)
    for epoch in range(epochs):
        value, *moved = step(model)
        model.fields.update(zip(model.learnable, moved, strict=True))
        compact()
        if epoch % max(1, epochs // 10) == 0 or epoch == epochs - 1:
            print(f"  Epoch {epoch}: Loss = {plain(value):.6f}", file=sys.stderr)
    return model


def update(owner: Instance, rate: Any, *given: Any) -> dict[str, Any]:
    """The fields after a step of descent, for the method `update` that every class has."""
    slopes = given[0] if type(given[0]) is Group else given
    if len(slopes) != len(owner.learnable):
        raise Trap("`update` takes a rate, and a gradient for each of `.learnable_params`.")
    return {k: owner.fields[k] - rate * g for k, g in zip(owner.learnable, slopes, strict=True)}
