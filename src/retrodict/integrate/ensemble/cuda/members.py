"""`Members` on a GPU. Every derivative is a forward one, carried by the member's own thread."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ....errors import DeviceError
from ....graph.graph import Floats, Indices
from ....kernels.cuda import runtime
from ....kernels.cuda.runtime import check_gpu_memory, cupy, fetch, is_remote, kernel, put, using
from ....runtime.memory import check_memory
from ..gradient_warnings import Doubts, excused
from ..members import FEWER, NO_COLUMNS, Members, Solved
from ..native.records import OWN, SUMMARY
from .program import program

_IN_REGISTERS = 12  # The longest vector, with its derivatives, whose stages about fit in them.
BATCH, _BATCH_BYTES = 1 << 20, 1 << 30  # The members that run together, and their scratch memory.
# Operations in one launch, for a thread and for all. Ctrl-C is noticed between launches.
THREAD_BUDGET, _BUDGET = 10**7, 3 * 10**11


def contracted(slopes: Floats, weights: Floats) -> Floats:
    """By member, row and column, from slopes by member and column and weights by member and row."""
    (count, columns, width), rows = slopes.shape, weights.shape[1]
    products = cupy().empty((count, rows, columns))
    slopes, weights = map(cupy().ascontiguousarray, (slopes, weights))
    launch = kernel(runtime.text_beside(__file__, "contract.cu"), "contract")
    launch(products.size, slopes, weights, rows, columns, width, products)
    return products


class _BatchSolver:
    """Solves batch after batch of members, with derivatives by some columns, a few in each pass."""

    def __init__(self, members: Members, shared: Floats, columns: Indices, width: int) -> None:
        """The first `width` of a member's results have slopes."""
        plan, system, options = members.plan, members.plan.system, members.plan.options
        self.columns, self.width, self.samples = columns, width, plan.samples - 1
        times, origin = np.split(members.origin, [1 + plan.samples])
        if np.isin(times, columns).any():
            raise DeviceError(
                "On a GPU, an ensemble has no derivatives by t_span or t_eval. Keep those fixed, "
                'and scale the rates by a parameter instead; or pass device="cpu".'
            )
        passes = -(-len(columns) // max(_IN_REGISTERS // system.n - 1, 1)) or 1
        self.step = -(-len(columns) // passes)
        table = np.append(columns, columns[-1:].repeat(passes * self.step - len(columns)))
        start, *t_eval, end = shared[times].tolist()
        inside = not {start, end}.issuperset(t_eval)
        self.program = program(plan, inside, origin[system.n :], table.reshape(passes, self.step))
        self.settings = start, end, options.max_step, options.max_steps, options.rtol
        duals = np.outer(shared[times], np.arange(1 + self.step) == 0)
        known = [x for x in (options.fields, options.invariants) if x is not None]
        numbers = options.atol, *known, self.program.nodes, duals, shared
        indices = members.picks[: self.samples].argsort(), system.guard_table, origin, table
        self.numbers = put(np.concatenate(numbers, axis=None))
        self.indices = put(np.concatenate(indices, axis=None).astype(np.int64))

    def batches(self, count: int, numbers: int = 0) -> tuple[list[slice], int]:
        """The batches, and the bytes of one, if the caller needs more `numbers` for each member."""
        each = 8 * (self.program.saved + 2 + numbers)
        size = max(min(BATCH, _BATCH_BYTES // each, count), 1)
        return [slice(i, min(i + size, count)) for i in range(0, count, size)], size * each

    def __call__(
        self, span: slice, own: Floats, slopes: Floats, summaries: Indices, *values: Floats
    ) -> None:
        """Fill the batch's slopes and summaries, and its `values`, if given: y and the ends."""
        count, total = len(own), len(self.columns)
        saved = cupy().empty((count, self.program.saved))
        inputs = count, *self.settings, saved, self.numbers, self.indices, self.samples
        for direction in range(0, total or 1, self.step or 1):
            outputs = int(bool(values) and direction == 0), *(values or (saved, saved))
            outputs += slopes, total, direction, min(self.step, total - direction), self.width
            arguments = *inputs, own, own.shape[1], *outputs, summaries
            while motion := self._launch(span.start, count, arguments):
                self.program.motions.add(motion)

    def _launch(self, offset: int, count: int, arguments: tuple[object, ...]) -> int:
        """Launch until all members are done, and return 0; or a motion that a kernel lacks."""
        queues = [cupy().empty((2, count), np.int32) for _ in range(2)]
        waiting, first = [count, 0], 1
        while any(waiting):
            counters = cupy().zeros(4, np.int32)
            for method, threads in enumerate(waiting):
                if threads:  # So the stiff kernel is compiled only if a member goes stiff.
                    text, work = self.program.text(method)
                    budget = max(min(THREAD_BUDGET, _BUDGET // threads) // work, 1)
                    lists = queues[0][method], queues[1], counters
                    kernel(text, "march")(threads, first, budget, *lists, *arguments)
            *waiting, unpivoted, motion = fetch(counters).tolist()
            if unpivoted:
                raise DeviceError(
                    f"Member {offset + unpivoted - 1} has a stiff matrix that needs pivoting, as "
                    "that of a fast, undamped rotation does, and a GPU does not pivot. Pass "
                    'device="cpu".'
                )
            if motion:
                return motion
            first, queues = 0, queues[::-1]
        return 0


@dataclass(frozen=True, eq=False)
class OnGpu(Members):
    """The members' own numbers may be on either side, and the results go where those are."""

    def values(self, shared: Floats, own: Floats, columns: Indices = NO_COLUMNS) -> Solved:
        return self._solved(shared, own, columns, len(self.picks) - self.plan.system.n - 1)

    def _solved(self, shared: Floats, own: Floats, columns: Indices, width: int) -> Solved:
        count, n = len(own), self.plan.system.n
        shapes = [(len(self.picks) - n - 1,), (n + 1,), (SUMMARY,), (len(columns), width)]
        numbers = sum(int(np.prod(shape)) for shape in shapes)

        def arrays(module: ModuleType, count: int) -> Solved:
            y, ends, summaries, slopes = ((count, *shape) for shape in shapes)
            empty = module.empty
            return Solved(empty(y), empty(ends), module.zeros(summaries, np.int64), empty(slopes))

        with using(self.gpu):
            job, remote = _BatchSolver(self, shared, columns, width), is_remote(own)
            spans, scratch = job.batches(count, 0 if remote else numbers + own.shape[1])
            what = f"an ensemble of {count:,} members"
            check_gpu_memory(scratch + 8 * count * numbers * remote, what, FEWER)
            whole = arrays(cupy() if remote else np, count)
            for span in spans:
                rows = put(own[span])
                part = Solved(*[x[span] for x in whole]) if remote else arrays(cupy(), len(rows))
                job(span, rows, part.slopes, part.summaries, part.y, part.ends)
                for array, found in () if remote else zip(whole, part, strict=True):
                    array[span] = fetch(found)
        return whole

    def push(
        self, shared: Floats, own: Floats, columns: Indices, by_shared: Floats, by_own: Floats
    ) -> Floats:
        (count, rows), width = by_own.shape[:2], len(self.picks)
        size = 8 * count * width * (len(columns) + 3 * rows)
        check_memory(size, "the ensemble's derivatives", FEWER)
        solved, doubts = self._solved(shared, own, columns, width), Doubts(count)
        doubts.note(slice(None), solved.summaries)
        doubts.report(failures=False)
        pushed = np.zeros((rows, count, width))
        for i, tangent in enumerate([*by_shared.T[..., None], *by_own.T]):
            with np.errstate(all="ignore"):
                weights = tangent[..., None]
                pushed += np.where(weights == 0, 0, weights * solved.slopes[:, i])
        return pushed

    def _products(
        self, job: _BatchSolver, own: Floats, cotangents: Floats
    ) -> Iterator[tuple[slice, Floats, Indices]]:
        """For each batch, its gradients by member, row and column, and its summaries."""
        (count, rows, width), columns = cotangents.shape, len(job.columns)
        numbers = own.shape[1] + SUMMARY + (columns + rows) * width + rows * columns
        spans, scratch = job.batches(count, numbers)
        check_gpu_memory(scratch, "the ensemble's gradient", FEWER)
        for span in spans:
            weights, size = put(cotangents[span]), span.stop - span.start
            slopes = cupy().empty((size, columns, width))
            summaries = cupy().zeros((size, SUMMARY), np.int64)
            job(span, put(own[span]), slopes, summaries)
            products = contracted(slopes, weights)
            yield span, products, excused(summaries, weights, products)

    def pull(
        self, shared: Floats, own: Floats, columns: Indices, cotangents: Floats
    ) -> tuple[Floats, Floats]:
        (count, rows, width), remote = cotangents.shape, is_remote(own)
        columns, doubts = np.intersect1d(columns, self.origin), Doubts(count)
        split = int(columns.searchsorted(OWN))
        common, personal = columns[:split], columns[split:] - OWN
        with using(self.gpu):
            check = check_gpu_memory if remote else check_memory
            check(8 * rows * own.size, "the ensemble's gradient", FEWER)
            by_shared = np.zeros((rows, len(shared)))
            by_own = (cupy() if remote else np).zeros((count, rows, own.shape[1]))
            job = _BatchSolver(self, shared, columns, width)
            batches = self._products(job, own, cotangents) if len(columns) else ()
            for span, products, summaries in batches:
                with np.errstate(all="ignore"):
                    by_shared[:, common] += fetch(products[..., :split].sum(axis=0)) if split else 0
                found = products if remote else fetch(products)
                for i, column in enumerate(personal.tolist(), split):
                    by_own[span, :, column] = found[..., i]
                doubts.note(span, summaries)
            doubts.report()
            return put(by_shared, remote), by_own
