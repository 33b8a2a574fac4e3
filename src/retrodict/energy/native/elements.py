"""Gather, compute, scatter.

A thread owns a range of each result's rows, and computes every element that adds to one of them.
Each row is then summed in the order of the elements, however many threads there are.
"""

from typing import Any

from ...kernels.native.tools import at, invoke, loop, reader
from .projection import project
from .state import EXACT, Job, Search, Stream

job_at, stream_at, search_at = reader(Job), reader(Stream), reader(Search)


def elements(arguments: Any) -> int:
    job = job_at(arguments[0])
    element = job.first
    while element < job.last:
        count = 0
        while count < job.batch and element < job.last:
            job.chosen[count] = element
            count += _is_mine(job, element)
            element += 1
        if count == 0:
            break
        for k in range(count, job.batch):
            job.chosen[k] = job.chosen[0]
        _gather(job)
        for k in range(0, count, job.lanes):
            if invoke(job.kernel, (at(job.given, k), job.shared, at(job.results, k))):
                return 1
        if job.projection != EXACT:
            project(job, count)
        _scatter(job, count)
    return 0


@loop
def _is_mine(job: Any, element: int) -> int:
    for s in range(job.reads, job.reads + job.writes):
        stream = stream_at(job.streams[s])
        for a in range(stream.arity):
            if stream.low <= _row(stream, element, a) < stream.high:
                return 1
    return 0


@loop
def _row(stream: Any, element: int, a: int) -> int:
    return stream.indices[element * stream.arity + a] if stream.indexed else element >> stream.shift


@loop
def _gather(job: Any) -> None:
    given, batch, chosen = job.given, job.batch, job.chosen
    for s in range(job.reads):
        stream = stream_at(job.streams[s])
        values, width = stream.values, stream.width
        for a in range(stream.arity):
            for k in range(batch):
                row = at(values, _row(stream, chosen[k], a) * width)
                if width == 3:  # Points in space are worth a loop of known length.
                    _spread(at(given, k), batch, row, 3)
                else:
                    _spread(at(given, k), batch, row, width)
            given = at(given, width * batch)


@loop
def _spread(target: Any, stride: int, row: Any, width: int) -> None:
    for j in range(width):
        target[j * stride] = row[j]


@loop
def _scatter(job: Any, count: int) -> None:
    weight = job.weight
    for s in range(job.reads, job.reads + job.writes):
        stream = stream_at(job.streams[s])
        values, width, low, high = stream.values, stream.width, stream.low, stream.high
        for k in range(count):
            element, results = job.chosen[k], at(job.results, k)
            for a in range(stream.arity):
                row = _row(stream, element, a)
                if low <= row < high:
                    target, entries = at(values, row * width), at(stream.entries, a * width)
                    if width == 9:
                        _add(target, results, entries, weight, 9)
                    elif width == 3:
                        _add(target, results, entries, weight, 3)
                    else:
                        _add(target, results, entries, weight, width)


@loop
def _add(target: Any, results: Any, entries: Any, weight: float, width: int) -> None:
    for j in range(width):
        target[j] += weight * results[entries[j]]


def locate(arguments: Any) -> int:
    search = search_at(arguments[0])
    place = 0
    for element in range(search.count):
        for a in range(search.row_arity):
            row = search.rows[element * search.row_arity + a]
            for b in range(search.column_arity):
                column = search.columns[element * search.column_arity + b]
                low, length = search.starts[row], search.starts[row + 1] - search.starts[row]
                while length > 1:
                    half = length >> 1
                    low += half * (search.neighbours[low + half] <= column)
                    length -= half
                search.places[place] = low
                place += 1
    return 0
