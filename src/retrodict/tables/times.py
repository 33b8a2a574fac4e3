"""Dates, clock times and durations, as numbers.

Such a cell does not say in which unit a model wants it, nor from when to count. So the user asks,
where a header would be named: "Time in minutes" or "Date as %d/%m/%Y in elapsed days".
"""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .cells import is_missing

_DAY = timedelta(days=1)
_UNITS = ("milliseconds", "seconds", "minutes", "hours", "days", "weeks")
_REQUEST = re.compile(rf"(.+?)(?: as (%.+))? in (elapsed )?({'|'.join(_UNITS)})")
_DATE = re.compile(r"\d{1,4}([-/. ])(?:\d\d?|[^\W\d]{3})\1\d{1,4}(?:[T, ].*)?")
_CLOCK = re.compile(
    r"(?:(?P<days>[+-]?\d+) days?,? \+?|(?P<minus>-))?"  # As Python and pandas write durations.
    r"(?P<parts>\d+(?::[0-5]\d){1,2})(?P<fraction>[.,]\d+)?\s?(?P<half>[ap]m)?",
    re.IGNORECASE,
)

Moment = datetime | timedelta  # A stamp; or a duration, which a time of day is since midnight.


class Request(NamedTuple):
    """How the user wants a column of times to be read."""

    headers: list[str]  # One; or a column of dates, and one of times of day.
    form: str | None  # In the notation of `strptime`.
    elapsed: bool
    unit: str


def request(name: object) -> Request | None:
    """What a name such as "Time in hours" asks for, if it is of that form."""
    if not isinstance(name, str) or not (match := _REQUEST.fullmatch(name)):
        return None
    return Request(match[1].split(" + ", 1), match[2], bool(match[3]), match[4])


def is_date(cell: object) -> bool:
    return _DATE.fullmatch(str(cell).strip()) is not None


def time_cure(cell: object, header: str) -> str | None:
    """How to have a cell read as a time, if it looks like one."""
    text = str(cell).strip()
    if not (is_date(text) or _CLOCK.fullmatch(text) or isinstance(cell, np.timedelta64)):
        return None
    form, more = "", "" if is_date(text) else " For durations, leave out 'elapsed'."
    try:
        _moment(cell, None)
    except ValueError:
        form, other = ("%d/%m/%Y", "%m/%d/%Y") if is_date(text) else ("%H:%M", "%M:%S")
        form, more = f" as {form}", f" Check the form: it could also be {other}, say.{more}"
    return (
        "To read dates or clock times as the time elapsed since the first, name the unit, as in "
        f"columns={{NAME: '{header}{form} in elapsed hours'}} or --column 'NAME=…'.{more}"
    )


def _moment(cell: object, form: str | None) -> Moment:
    """Raises ValueError, with the cause and the cure."""
    if isinstance(cell, np.timedelta64):
        return timedelta(seconds=cell / np.timedelta64(1, "s"))
    text = str(cell).strip()
    if clock := _CLOCK.fullmatch(text):
        return _duration(clock, form or "")
    try:
        if form is not None and isinstance(cell, str):
            return datetime.strptime(text, form)
        return datetime.fromisoformat(text.replace(" UTC", "Z"))
    except (ValueError, re.error):
        raise ValueError(
            f"does not have the form {form}. Correct it, or the form."
            if form
            else "is neither an ISO date such as 2024-05-31 14:05 nor a time such as 14:05:00. "
            "Give its form after the header, as in 'Date as %d/%m/%Y in elapsed days'."
        ) from None


def _duration(clock: re.Match[str], form: str) -> timedelta:
    parts = [int(part) for part in clock["parts"].split(":")]
    if len(parts) == 2:
        if clock["fraction"] or form.startswith("%M"):
            parts = [0, *parts]
        elif clock["half"] or form.startswith("%H"):
            parts = [*parts, 0]
        else:
            raise ValueError(
                "could be hours and minutes, or minutes and seconds. After the header, say "
                "'as %H:%M' or 'as %M:%S'."
            )
    hours, minutes, seconds = parts
    if clock["half"]:
        hours = hours % 12 + 12 * (clock["half"].lower() == "pm")
    fraction = float((clock["fraction"] or "0").replace(",", "."))
    found = timedelta(int(clock["days"] or 0), seconds + fraction, minutes=minutes, hours=hours)
    return -found if clock["minus"] else found


def read_times(
    asked: Request,
    columns: Sequence[np.ndarray],
    groups: Iterable[Sequence[int]],
    place: Callable[[int], str],
) -> np.ndarray:
    """The cells of `asked.headers` as numbers. Time elapses within each of the `groups` of rows."""

    def refusal(row: int, cause: str) -> DataError:
        return DataError(f"{place(row)}: {' '.join(str(c[row]) for c in columns)[:60]!r} {cause}")

    moments: dict[int, Moment] = {}
    for row, cells in enumerate(zip(*columns, strict=True)):
        if not any(map(is_missing, cells)):
            try:
                moments[row] = _combined(cells, asked.form)
            except ValueError as error:
                raise refusal(row, str(error)) from None
            except OverflowError:
                raise refusal(row, "is out of range. Correct it.") from None
    for (_, before), (row, moment) in pairwise(moments.items()):
        if _kind(moment) != _kind(before):
            raise refusal(row, f"is {_kind(moment)}, after {_kind(before)}. Write them alike.")

    values, unit = np.full(len(columns[0]), np.nan), timedelta(**{asked.unit: 1})
    for group in groups:
        rows = [row for row in group if row in moments]
        spans: list[timedelta] = []
        for row in rows:
            span = moments[row]
            if isinstance(span, datetime):
                if not asked.elapsed:
                    raise refusal(row, f"is a date, so ask for 'elapsed {asked.unit}'.")
                span = span.replace(tzinfo=span.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
            elif asked.elapsed and spans:
                span += spans[-1] // _DAY * _DAY if span < _DAY else timedelta()
                span += _DAY if spans[-1] - span > _DAY / 2 else timedelta()  # Past midnight.
                if span < spans[-1]:
                    raise refusal(
                        row,
                        "is earlier than the time above it: it may be out of order, or of the "
                        "next day. Add the dates; or, for durations, leave out 'elapsed'.",
                    )
            spans.append(span)
        origin = min(spans) if asked.elapsed and spans else timedelta()
        values[rows] = [(span - origin) / unit for span in spans]
    return values


def _combined(cells: Sequence[object], form: str | None) -> Moment:
    """One cell's moment, or that of a date and a time of day."""
    moment = _moment(cells[0], form)
    if len(cells) == 1:
        return moment
    clock = _moment(cells[1], "%H:%M")
    if isinstance(moment, timedelta) or isinstance(clock, datetime):
        raise ValueError("is not a date and then a time of day. Name the dates' column first.")
    return moment + clock


def _kind(moment: Moment) -> str:
    if isinstance(moment, timedelta):
        return "a time without a date"
    return f"a date {'with' if moment.tzinfo else 'without'} a time zone"
