"""Declared events: state-dependent guards, and resets at given times."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...errors import DataError
from ...trace.array import Traced, map_traced

UserFunction = Callable[..., object]  # What one returns is checked when it is traced.


@dataclass(frozen=True, eq=False)
class Event:
    """Something that happens when `guard` crosses zero.

    Args:
        guard: Takes the right-hand side's arguments, and returns one number.
        reset: Takes the same, and returns the new state. It may assign into its argument.
        direction: Positive for rising crossings only, negative for falling ones, 0 for both.
        terminal: Whether the solve ends there; or, as a number, at which occurrence.
        when: Takes the same arguments, and says whether the event may fire.
    """

    guard: UserFunction | None
    reset: UserFunction | None = None
    direction: float = 0
    terminal: bool | int = False
    when: UserFunction | None = None
    times: Any = field(default=None, init=False, repr=False)
    values: Any = field(default=None, init=False, repr=False)

    @classmethod
    def at(cls, times: ArrayLike, reset: UserFunction | None, values: object = None) -> "Event":
        """A reset at given times, such as doses. With `values`, values[i] is its last argument.

        The times may be unsorted, repeated or none. Both they and the values may be differentiated.
        """
        event = cls(None, reset)
        object.__setattr__(event, "times", times)
        object.__setattr__(event, "values", values)
        return event

    def values_in_order(self, direction: float) -> Iterator[tuple[float, list[Any]]]:
        """Each time, in the order of a solve, with the last argument of its reset."""
        if self.values is not None:
            times, values = map_traced(Traced.peek, (self.times, self.values))
            times = np.ravel(times)
            for i in np.argsort(direction * times, kind="stable"):
                yield times[i], [values if np.ndim(values) == 0 else np.asarray(values)[i]]


Events = Event | UserFunction | Iterable[Event | UserFunction] | None


def as_events(events: Events) -> list[Event]:
    """Events from one or several, which may be SciPy's functions with attributes."""
    if events is None:
        return []
    result = []
    for i, event in enumerate(events if isinstance(events, Iterable) else [events]):
        if callable(event):
            attributes = getattr(event, "direction", 0), getattr(event, "terminal", False)
            event = Event(event, None, *attributes)
        if not isinstance(event, Event):
            raise DataError(f"event {i} must be an rd.Event or a function, not {event!r:.40}.")
        parts = {"reset": event.reset, "when": event.when}
        for name, part in parts.items():
            if part is not None and not callable(part):
                raise DataError(f"event {i}: `{name}` must be a function, not {part!r:.40}.")
        if event.times is None and not callable(event.guard):
            raise DataError(f"event {i} needs a function as its guard, or rd.Event.at with times.")
        terminal = event.terminal or 0
        is_number = isinstance(terminal, int | np.integer | np.bool_ | float)
        if not is_number or terminal < 0 or terminal % 1:
            raise DataError(
                f"event {i}: `terminal` must be True, False or a count, not {terminal!r}."
            )
        if not isinstance(event.direction, int | float | np.number) or np.isnan(event.direction):
            raise DataError(f"event {i}: `direction` must be -1, 0 or 1, not {event.direction!r}.")
        result.append(event)
    return result
