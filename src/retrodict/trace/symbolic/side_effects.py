"""What a model leaves behind for its next call: in a global, an attribute, a list or an array.

A solver calls a model at trial points and in no fixed order, so nothing that a call leaves behind
may affect the results of another. Scratch space and logs are harmless. To tell them from memory,
the model is traced again, starting from what it left.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ..array import Traced, lift
from ..containers import AttributeCell, Cell, put
from ..shadows import shadow
from ..slots import PAIR
from ..snapshot import Snapshot
from ..tape import Tape
from .branches import Paths


class Change(NamedTuple):
    container: Any  # For an array of slots that shadows a plain array, that array.
    before: Any
    after: Any
    slots: bool  # Whether `container` is itself an array of slots.
    older: bool  # Whether it was there before the call.


Effects = list[Change]  # Of one path through a model.


def lasting_effects(paths: Paths, outside: Snapshot) -> list[Effects]:
    """The different effects that a model's paths have on what lies `outside` it."""
    owners = {id(shadow.slots): shadow.owner for shadow in paths.tape.shadows.values()}
    distinct: dict[Hashable, Effects] = {}
    for ends in paths.ends:
        effects = []
        for key, after in ends.items():
            container, before = paths.touched[key]
            plain = owners.get(key, container)
            older = (plain.owner if type(plain) is AttributeCell else plain) in outside
            effects.append(Change(plain, before, after, plain is container, older))
        lasting = [(id(c.container), _differences(c)) for c in effects if c.older]
        if any(differences for _, differences in lasting):
            distinct.setdefault(tuple(lasting), effects)
    return list(distinct.values())


def _entries(change: Change, contents: Any) -> dict[Any, Any]:
    if isinstance(change.container, Cell):
        return {None: contents}
    return dict(contents) if isinstance(contents, dict) else dict(enumerate(contents))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def _differences(change: Change) -> Hashable:
    """Equal for changes that a later call could not tell apart. False if there is none."""
    if isinstance(change.container, np.ndarray):
        return np.flatnonzero(change.before != change.after).tobytes()
    before, after = _entries(change, change.before), _entries(change, change.after)
    changed = [key for key in after if key not in before or before[key] is not after[key]]
    values = [after[key] if isinstance(after[key], str | bool) else None for key in changed]
    return (*changed, *values, *(before.keys() - after.keys()))


def reenact(tape: Tape, effects: Effects) -> None:
    """Make these changes again, with an unknown in place of each number that was changed.

    A count of calls, for one, may take any value later, and not only the one that it has now.
    """
    for change in effects:
        container, after = change.container, change.after
        if isinstance(container, np.ndarray):
            slots = container if change.slots else shadow(container).slots
            tape.touch(slots)
            changed = np.asarray(change.before != after) & change.older
            unknowns = tape.graph.symbols(int(changed.sum()), 1 + (slots.dtype == PAIR))
            slots[...] = after
            slots[changed] = unknowns.view(slots.dtype)[:, 0]
            continue
        before, entries = _entries(change, change.before), _entries(change, after)
        for key, value in entries.items():
            numbers = change.older and _is_number(value) and _is_number(before.get(key))
            if numbers and value != before[key]:
                entries[key] = Traced(tape, tape.graph.symbols(), lift(value).kind)
        tape.touch(container)
        if isinstance(container, Cell):
            put(container, entries[None])
        else:
            put(container, entries if isinstance(container, dict) else list(entries.values()))
