"""The native loop over elements: gather a batch into SIMD lanes, compute, and scatter-add.

Threads need no locks and no colouring, by the rule that the owner computes: each owns a range of a
result's rows, and computes every element that adds to one of them. Each row is then summed in the
order of the elements, however many threads there are.
"""

from ....kernels.kernel import Doubles, Integers
from ....kernels.native.tools import at, invoke, loop, reader
from .projection import project
from .state import BATCH, EXACT, ElementJob, PatternSearch, RowStream

job_at, stream_at, search_at = reader(ElementJob), reader(RowStream), reader(PatternSearch)


def elements(arguments: Integers) -> int:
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
        for s in range(job.reads, job.reads + job.writes):
            stream = stream_at(job.streams[s])
            if stream.columns:
                _scatter_blocks(job, stream, count)
            else:
                _scatter(job, stream, count)
    return 0


@loop
def _is_mine(job: ElementJob, element: int) -> int:
    for s in range(job.reads, job.reads + job.writes):
        stream = stream_at(job.streams[s])
        for a in range(stream.arity):
            if stream.low <= _row(stream, element, a) < stream.high:
                return 1
    return 0


@loop
def _row(stream: RowStream, element: int, a: int) -> int:
    return stream.indices[element * stream.arity + a] if stream.indexed else element >> stream.shift


@loop
def _gather(job: ElementJob) -> None:
    given, batch, chosen = job.given, job.batch, job.chosen
    for s in range(job.reads):
        stream = stream_at(job.streams[s])
        values, width, arity, indices = stream.values, stream.width, stream.arity, stream.indices
        indexed = stream.indexed
        for k in range(batch):
            element = chosen[k]
            for a in range(arity):
                row = at(values, width * (indices[element * arity + a] if indexed else element))
                target = at(given, a * width * batch + k)
                if width % 3 == 0 and batch == BATCH:
                    for j in range(0, width, 3):
                        _spread(at(target, j * BATCH), at(row, j))
                else:
                    for j in range(width):
                        target[j * batch] = row[j]
        given = at(given, arity * width * batch)


@loop
def _scatter(job: ElementJob, stream: RowStream, count: int) -> None:
    values, width, low, high = stream.values, stream.width, stream.low, stream.high
    batch, weight = job.batch, job.weight
    for k in range(count):
        element = job.chosen[k]
        for a in range(stream.arity):
            row = _row(stream, element, a)
            if low <= row < high:
                target = at(values, row * width)
                results = at(job.results, (stream.first + a * width) * batch + k)
                if width == 3 and batch == BATCH:
                    _put(target, _sum(target, results, weight))
                else:
                    for j in range(width):
                        target[j] += weight * results[j * batch]


@loop
def _scatter_blocks(job: ElementJob, stream: RowStream, count: int) -> None:
    height, width, arity, columns = stream.height, stream.width, stream.arity, stream.columns
    batch, weight, size, by_rows = job.batch, job.weight, height * width, stream.by_rows
    in_space = height == 3 and width == 3 and batch == BATCH
    for k in range(count):
        element = job.chosen[k]
        for a in range(arity):
            row = stream.indices[element * arity + a]
            if not stream.low <= row < stream.high:
                continue
            start, places = stream.starts[row], at(stream.places, (element * arity + a) * columns)
            down = width * (stream.starts[row + 1] - start if by_rows else 1)
            across, first = width if by_rows else size, at(stream.values, start * size)
            results = at(job.results, a * columns * size * batch + k)
            for b in range(columns):
                target = at(first, (places[b] - start) * across)
                if in_space:
                    _add_block(target, down, at(results, b * 9 * BATCH), weight)
                    continue
                for i in range(height):
                    for j in range(width):
                        target[i * down + j] += weight * results[(b * size + i * width + j) * batch]


# Points in space are worth code of fixed length, in which all loads come before any store.


@loop
def _spread(lanes: Doubles, point: Doubles) -> None:
    lanes[0], lanes[BATCH], lanes[2 * BATCH] = point[0], point[1], point[2]


@loop
def _sum(point: Doubles, lanes: Doubles, weight: float) -> tuple[float, float, float]:
    x, y, z = lanes[0], lanes[BATCH], lanes[2 * BATCH]
    return point[0] + weight * x, point[1] + weight * y, point[2] + weight * z


@loop
def _put(point: Doubles, value: tuple[float, float, float]) -> None:
    point[0], point[1], point[2] = value


@loop
def _add_block(top: Doubles, down: int, lanes: Doubles, weight: float) -> None:
    middle, bottom = at(top, down), at(top, 2 * down)
    x = _sum(top, lanes, weight)
    y = _sum(middle, at(lanes, 3 * BATCH), weight)
    z = _sum(bottom, at(lanes, 6 * BATCH), weight)
    _put(top, x)
    _put(middle, y)
    _put(bottom, z)


def locate(arguments: Integers) -> int:
    """Each block's position in a sparsity pattern, by a binary search within its row."""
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
                if length == 0 or search.neighbours[low] != column:
                    search.missing = 1
                    return 0
                search.places[place] = low
                place += 1
    return 0
