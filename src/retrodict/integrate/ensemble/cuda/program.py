"""A model's CUDA kernel for each method. Its text is, in order:

1. sizes, and the solver's records as structures that one thread holds;
2. declarations of the solver's loops, translated from `driver/` and `events/`;
3. `thread.cu`, which is what those loops need of a thread;
4. the model's functions, `calls.cu`, and the method's functions, generated from their graphs;
5. the translated loops, and `march.cu`, which is the kernel itself.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ....errors import DeviceError
from ....graph.function import Function
from ....graph.graph import Indices
from ....kernels.compiler import MAX_UNROLLED
from ....kernels.cuda.entrywise import c_entrywise
from ....kernels.cuda.runtime import text_beside
from ....kernels.cuda.source import c_function
from ....kernels.cuda.translate import Python, c_loops, c_structure
from ....kernels.entrywise import InScalars, InSums, Place
from ....kernels.kernel import Structure
from ...driver.plan import SolvePlan
from ...driver.solver import facts_of, settings_of, sizes_of
from ...events.bernstein import hull_function, points_and_matrix
from ...methods.method import Method
from ...methods.step_kernels import GIVEN, rows, step_function
from ...model.system import MAX_DENSE
from ...native import codes
from ...native.layout import CARRIED, CARRIED_WITH_GUARDS, SAMPLE_POINTS, VECTORS, array_lengths
from ...native.records import GuardTable, Norms, SolverState, TrialStep
from ..native import records
from ..static_lu import factorisation, substitution

MAX_GUARDS, MAX_NUMBERS, MAX_STIFF_WORK = 100, 2000, 30_000
NEEDS_PIVOTS = codes.SLIDES_TWICE + 1  # A status that only a GPU has.
# Vectors and parameters up to these lengths can be in registers, so loops over them are unrolled.
_SHORT_VECTOR, _FEW_NUMBERS = 24, 100
_INLINED = 500  # A model of more operations is called, so that its text is compiled only once.

_beside = partial(text_beside, __file__)
_RUNTIME = "rtol", "atol", "fields", "invariants", "max_step", "max_steps", "critical_times"
_SUMMARY = "STATUS", "STEP_COUNT", "DOUBTED", "SUMMARY"
_CALLEES = {getattr(codes, x): f"callee_{x}" for x in ("RATE", "DRIFT", "FACTORISE", "SOLVE")}
_SPELLING: dict[Place, str] = {
    GIVEN: "given",
    **{InScalars(i): f"z.step.{name}" for i, name in enumerate(TrialStep.kinds)},
    **{InSums(i): f"z.norms.{name}" for i, name in enumerate(Norms.kinds)},
    **{
        place: f"(z.work.{name} + {i} * LENGTH)"
        for name, count in VECTORS.items()
        for i, place in enumerate(rows(name, count))
    },
}


def check_model(plan: SolvePlan, opaque: bool) -> None:
    """Refuse a model that one thread cannot run."""
    if opaque:
        raise DeviceError(
            "The model calls rd.opaque code, or code that cannot be traced, and a GPU cannot call "
            'Python. Write that part in NumPy, or pass device="cpu".'
        )
    if plan.methods[0].has_stepper:
        raise DeviceError(f'{plan.methods[0].name} does not run on a GPU. Pass device="cpu".')
    system = plan.system
    sizes = [
        (system.n, MAX_DENSE, "states"),
        (system.equations.rate.function.work, MAX_UNROLLED, "operations"),
        (system.equations.parameters, MAX_NUMBERS, "parameters, constants and entries of tables"),
        (len(system.guards) - system.holds, MAX_GUARDS, "events and switches"),
    ]
    for size, most, what in sizes:
        if size > most:
            raise DeviceError(
                f"The model has {size:,} {what}, and a thread of a GPU takes at most {most:,}. "
                'Pass device="cpu".'
            )


@cache
def _translated(with_guards: bool) -> tuple[str, str]:
    # These import Numba, which an ensemble on the CPU need not wait for.
    from ....kernels.native import tools
    from ...driver.stepping import advance, begin, finish
    from ...driver.tolerances import floors, noise
    from ...events.crossings import cross_guards
    from ...events.location import locate
    from ...native import host, logs, solution

    events: list[Python] = [locate, cross_guards] if with_guards else []
    return c_loops(
        [begin, advance, finish, solution.plain, *events], (host, logs, tools), cold=(floors, noise)
    )


def _dispatch(kind: str, functions: Mapping[int, Function], duals: int) -> Iterator[str]:
    """`kernel_KIND(z, index, inputs..., outputs...)`. `duals` is as for `c_function`."""
    if not functions:
        yield f"#define kernel_{kind}(...)\n"  # No code that calls it is ever reached.
        return
    for index, function in functions.items():
        yield c_function(f"{kind}_{index}", function, duals)
    names = [f"x{i}" for i in range(len(function.inputs) + len(function.outputs))]
    heads = [f"{'const ' * (i < len(function.inputs))}double* {x}" for i, x in enumerate(names)]
    cases = "".join(f"case {i}: return {kind}_{i}({', '.join(names)});\n" for i in functions)
    yield f"CALLEE void kernel_{kind}(SolverState& z, Long index, {', '.join(heads)}) {{\n"
    yield f"switch (index) {{\n{cases}default: lacks_motion(z, index); }} }}\n"


def _values(record: Structure, *runtime: str) -> dict[str, float]:
    """The fields of a record that are compiled in."""
    return {name: getattr(record, name) for name in record.kinds if name not in runtime}


class CudaProgram:
    """The kernels of a plan. With `inside`, a sample may lie inside a step.

    `seeds` is by active parameter and direction, each ZERO or ONE; or None if they are not known.
    """

    def __init__(self, plan: SolvePlan, inside: bool, seeds: Indices | None) -> None:
        self.plan, self.seeds, self.guards = plan, seeds, plan.system.guards
        # Without dense output, the stages need not outlive the step.
        self.dense = inside or bool(self.guards)
        self.nodes = points_and_matrix()[: None if self.guards else 0]
        # Sliding along a switch is compiled once a member of any ensemble has needed it.
        self.motions = plan.system.kept("cuda motions", lambda: {0})
        self.size = sizes_of(plan, plan.lanes)
        self.size.guard_stride = len(self.guards)
        self.carried = [*CARRIED, "work.history", *CARRIED_WITH_GUARDS * bool(self.guards)]
        self._texts: dict[tuple[int, ...], tuple[str, int]] = {}
        self.saved = self.size.memory + 1 + sum(map(self._words, self.carried))

    def _lengths(self, method: Method, factors: int) -> dict[str, dict[str, int]]:
        """A thread has no more vectors than its method needs, and nothing of the adjoint's."""
        lengths, traits = array_lengths(self.size, 0), method.traits
        history = max(x.traits.history for x in self.plan.methods)
        counts = dict.fromkeys(("adjoint", "dense_adjoint", "history_adjoint"), 0)
        counts |= {"correction": traits.stiff, "spare": 0}
        counts |= {"dense": traits.coefficients, "stages": traits.stages}
        counts |= {"history": history, "history_new": history}
        lengths["work"] |= {name: count * self.size.length for name, count in counts.items()}
        lengths["jump"]["saved"] = 0
        return lengths | {"linear": {"matrix": factors}, "span": {}, "host": {}, "logs": {}}

    def _words(self, path: str) -> int:
        record, _, field = path.partition(".")
        lengths = self._lengths(self.plan.methods[0], 0).get(record, {})
        fields = [field] if field else getattr(SolverState.kinds[record], "kinds", ())
        return sum(max(lengths.get(name, 1), 1) for name in fields)

    def _function(self, kind: int, index: int = 0) -> Function:
        plan = self.plan
        return plan.system.on_duals(kind, index, plan.lanes, plan.active, self.seeds)

    def _functions(self, stiff: bool, motions: list[int]) -> dict[str, dict[int, Function]]:
        """The model's kernels, by kind and index."""
        guards, moves = [*enumerate(self.guards)], self.plan.lanes > 1
        crossing = [i for i, guard in guards if guard.kind != codes.EXIT]
        several = self.plan.system.several
        rests = several in motions and self.guards[-1].acts
        events = [i for i, guard in guards if guard.kind == codes.EVENT]
        resets = [i for i, guard in guards if guard.acts and guard.kind != codes.EXIT]
        indices = {
            "RATE": motions, "DRIFT": motions * stiff, "GUARDS": motions * bool(guards),
            "GRADIENT": crossing, "CROSSING_TIME": crossing * moves, "OBSERVE": [],
            "ENABLED": events + [several] * rests, "RESET": resets + [several - 1] * rests,
            "INNER": [0] * bool(self.size.inner), "UNDECIDED": [0] * bool(guards),
            "SWEEP": [codes.BOUND, codes.EXACT] * bool(self.size.inner),
            "FLOW": [0] * (moves and bool(guards)),
        }  # fmt: skip
        functions = {
            kind: {i: self._function(getattr(codes, kind), i) for i in chosen}
            for kind, chosen in indices.items()
        }
        functions |= {"HULL": {0: hull_function()} if guards else {}, "FACTORISE": {}, "SOLVE": {}}
        for i in motions * stiff:
            factorise, pattern = factorisation(self._function(codes.JACOBIAN, i))
            solve = substitution(pattern, self._function(codes.CURVATURE, i), self.plan.lanes)
            functions["FACTORISE"][i], functions["SOLVE"][i] = factorise, solve
            if (work := max(factorise.work, solve.work)) > MAX_STIFF_WORK:
                raise DeviceError(
                    f"The stiff method's linear algebra takes {work:,} operations for this model, "
                    f'and a thread of a GPU takes at most {MAX_STIFF_WORK:,}. Pass device="cpu", '
                    'or an explicit method such as "Tsit5".'
                )
        return functions

    def _head(self, index: int, factors: int, work: int) -> Iterator[str]:
        """The sizes and the records."""
        plan, size, method = self.plan, self.size, self.plan.methods[index]
        short = size.length <= _SHORT_VECTOR
        in_registers = short and not self.guards and work <= _INLINED
        in_registers &= size.parameters + size.actives * size.lanes <= _FEW_NUMBERS
        unroll, called = '_Pragma("unroll")', "__device__ __noinline__"
        macros = {
            "INLINE": "__device__ __forceinline__", "UNROLL": unroll * in_registers,
            # Guards are compared for equality, and inlined copies might be rounded differently.
            "LOOPING": "INLINE" if in_registers else called, "CALLEE": "LOOPING",
            "COLD": called, "IN_REGISTERS": int(in_registers),
            "EACH": f"{unroll * short} for (int i = 0; i < LENGTH; i++)",
            "METHOD": index, "LANES": size.lanes, "LENGTH": size.length, "MEMORY": size.memory,
            "GUARD_COUNT": size.guards, "FACTOR_COUNT": factors, "SAVED": self.saved,
            "NODE_COUNT": self.nodes.size, "NEEDS_PIVOTS": NEEDS_PIVOTS,
            **{name: getattr(records, name) for name in _SUMMARY}, "OWN": records.OWN,
            "CARRIED(X)": " ".join(f"X({path})" for path in [*self.carried, "unpivoted"]),
            "GUARD_TABLE(X)": " ".join(f"X({name})" for name in GuardTable.kinds),
        }  # fmt: skip
        yield from (f"#define {name} {value}\n" for name, value in macros.items())
        constants: dict[str, dict[str, float]] = {
            "size": _values(size),
            "settings": _values(settings_of(plan), *_RUNTIME),
            "span": {"moving_start": 0, "moving_samples": 0},
            "method": _values(facts_of(method)),
            "logs": {"logging": 0, "tape_limit": 0},
        }
        yield c_structure(SolverState, constants, self._lengths(method, factors))
        for head, numbers in [
            ("active(int i)", plan.active),
            ("rounded(SolverState&, int i)", plan.system.rounded),
        ]:
            table = ", ".join(map(str, [*numbers.tolist(), 0]))
            yield f"INLINE int {head} {{ constexpr int all[] = {{{table}}}; return all[i]; }}\n"

    def _build(self, index: int, *motions: int) -> tuple[str, int]:
        method, lanes, length = self.plan.methods[index], self.plan.lanes, self.size.length
        functions = self._functions(method.traits.stiff, [*motions])
        factors = max((len(x.outputs[-1]) for x in functions["FACTORISE"].values()), default=0)
        called = [functions[kind] for kind in ("RATE", "DRIFT", "FACTORISE", "SOLVE")]
        work = sum(max(x.work for x in by_motion.values()) for by_motion in called if by_motion)
        declarations, loops = _translated(bool(self.guards))
        parts = [*self._head(index, factors, work), declarations, _beside("thread.cu")]
        # The model's own values round as NumPy's do.
        exact = {"RATE": lanes, "RESET": lanes, "GUARDS": 1, "ENABLED": 1}
        for kind, by_index in functions.items():
            parts += _dispatch(kind, by_index, exact.get(kind, 0))
        parts.append(_beside("calls.cu"))
        for kind in ("STEP", "DENSE", "INTERPOLATE", "SLOPE"):
            head = f"CALLEE void method_{kind}(SolverState& z, double* given)"
            formula = step_function(method, getattr(codes, kind))
            needed = self.dense or kind == "STEP" or (method.traits.stiff and self.size.inner)
            parts.append(
                c_entrywise(head, *formula, _SPELLING, _CALLEES) if needed else head + "{}"
            )
        stages, guards = method.traits.stages + 2, len(self.guards)
        looks = bool(guards) * (self.plan.system.latched.work + 20 * (length + guards))
        text = "".join([*parts, loops, _beside("march.cu")])
        return text, stages * (work + stages * length) + 3 * SAMPLE_POINTS * looks

    def text(self, method: int) -> tuple[str, int]:
        """The kernel `march`, and about how many operations one of its steps takes."""
        if (key := (method, *sorted(self.motions))) not in self._texts:
            self._texts[key] = self._build(*key)
        return self._texts[key]


def program(plan: SolvePlan, inside: bool, origin: Indices, passes: Indices) -> CudaProgram:
    """The one program for all `passes`, each a row of the columns to differentiate by.

    `origin` is that of the parameters. The seeds of a single pass are compiled in.
    """
    active, directions = np.flatnonzero(np.isin(origin, passes)), passes.shape[1]
    seeds = (origin[active, None] == passes[0]).astype(np.intp) if len(passes) == 1 else None
    plan = replace(plan, lanes=1 + directions, directions=directions, active=active)
    key = plan.methods, inside, directions, active.tobytes(), seeds is None or seeds.tobytes()
    settings = settings_of(plan)
    kind = settings.unit_free, settings.has_fields, settings.invariant_count
    return plan.system.kept(("cuda", *key, *kind), lambda: CudaProgram(plan, inside, seeds))
