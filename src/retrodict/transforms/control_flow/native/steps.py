"""The steps of a loop, and of its adjoint by multilevel checkpointing (Griewank 1992).

With r = 2**bits, level j holds the carry at every rʲ-th step, for the last r such steps. Going
back, whenever level 0 is used up, the steps from the nearest checkpoint are taken again. So L
levels reverse rᴸ steps with L·r checkpoints, and take each step at most L times.
"""

from ....kernels.kernel import Doubles, Integers
from ....kernels.native.tools import at, clock, copy, doubles, fill, invoke, loop, overdue, reader
from .state import CHECK, LISTEN, RAISED, WARM_UP, LoopState

state_at = reader(LoopState)


def take_steps(arguments: Integers) -> int:
    """A kernel from the inputs of a `Loop` or a `LoopAdjoint` to its results."""
    s, inputs, results = state_at(arguments[0]), doubles(arguments[1]), doubles(arguments[2])
    if inputs[0] == 0:
        fill(results, 0.0, s.carry_size + s.length * s.y_size)
        return 0
    if s.warming and _ask_python(s, WARM_UP, 0):
        return 1
    if s.primal:
        failed = _reverse(s, state_at(s.primal), inputs, at(results, s.carry_size))
    else:
        failed = _from_start(s, inputs, s.length, at(results, s.carry_size), s.y_size)
    copy(results, s.carry, s.carry_size)
    return failed


@loop
def _ask_python(s: LoopState, reason: int, step: int) -> int:
    s.reason, s.step = reason, step
    return invoke(s.python, (s.holds,))


@loop
def _end_step(s: LoopState, k: int, raised: int) -> int:
    if raised:
        return _ask_python(s, RAISED, k)
    for i in range(s.checks):
        if s.holds[i] == 0 and _ask_python(s, CHECK, k):
            return 1
    s.carry, s.next_carry = s.next_carry, s.carry
    s.countdown -= 1
    if s.countdown < 0:
        s.countdown = s.spell
        if overdue(s.listened):
            s.listened = clock()
            return _ask_python(s, LISTEN, k)
    return 0


@loop
def _input_size(s: LoopState) -> int:
    return 1 + s.carry_size + s.parameter_size + s.length * s.x_size


@loop
def _install(s: LoopState, parameters: Doubles) -> None:
    for i in range(s.residents):
        s.memory[s.places[i]] = parameters[i]


@loop
def _checkpoint(s: LoopState, level: int, k: int) -> Doubles:
    row = (level << s.bits) + ((k >> (s.bits * level)) & ((1 << s.bits) - 1))
    return at(s.checkpoints, row * s.carry_size)


@loop
def _advance(s: LoopState, inputs: Doubles, first: int, last: int, ys: Doubles, stride: int) -> int:
    """From the carry before step `first` to that before step `last`, with checkpoints."""
    parameters = at(inputs, 1 + s.carry_size)
    for k in range(first, last + 1):
        for level in range(s.levels if k < s.length else 0):
            if k & ((1 << (s.bits * level)) - 1):
                break
            copy(_checkpoint(s, level, k), s.carry, s.carry_size)
        if k < last:
            x, y = at(parameters, s.parameter_size + k * s.x_size), at(ys, k * stride)
            if _end_step(s, k, invoke(s.body, (s.carry, parameters, x, s.next_carry, y, s.holds))):
                return 1
    return 0


@loop
def _from_start(s: LoopState, inputs: Doubles, last: int, ys: Doubles, stride: int) -> int:
    s.saved = 0
    _install(s, at(inputs, 1 + s.carry_size))
    copy(s.carry, at(inputs, 1), s.carry_size)
    if _advance(s, inputs, 0, last, ys, stride):
        return 1
    if s.levels:
        s.saved = 1
        copy(s.saved_inputs, inputs, _input_size(s))
    return 0


@loop
def _reverse(s: LoopState, p: LoopState, inputs: Doubles, x_bars: Doubles) -> int:
    """The adjoint `s` of the loop `p`. Its own x and y are the cotangents of p's y and x."""
    saved, last = p.saved, s.length - 1
    for i in range(_input_size(p) * saved):
        saved &= p.saved_inputs[i] == inputs[i]
    if not saved and _from_start(p, inputs, last, p.unwanted, 0):
        return 1
    p.saved = p.levels == 1  # With more, going back overwrites them.
    parameters, seeds = at(inputs, 1 + p.carry_size), at(inputs, _input_size(p))
    copy(s.carry, seeds, s.carry_size)
    _install(s, parameters)
    for k in range(last, -1, -1):
        level = 0
        while k < last and (k + 1) & ((1 << (p.bits * (level + 1))) - 1) == 0:
            level += 1
        if level:
            copy(p.carry, _checkpoint(p, level, k), p.carry_size)
            if _advance(p, inputs, k + 1 - (1 << (p.bits * level)), k, p.unwanted, 0):
                return 1
        carry, x = _checkpoint(p, 0, k), at(parameters, p.parameter_size + k * p.x_size)
        y_bar, x_bar = at(seeds, s.carry_size + k * s.x_size), at(x_bars, k * s.y_size)
        raised = invoke(
            s.body, (s.carry, parameters, y_bar, carry, x, s.next_carry, x_bar, s.holds)
        )
        if _end_step(s, k, raised):
            return 1
    return 0
