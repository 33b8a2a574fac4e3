"""The text of a model's kernel for each method: its graphs and the steps', round the loop's C."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ....errors import DeviceError
from ....graph.function import Function, define
from ....graph.graph import ZERO, Graph, Indices
from ....graph.operations import Term
from ....kernels.compiler import MAX_UNROLLED, on_duals
from ....kernels.cuda.entrywise import c_sweep
from ....kernels.cuda.runtime import text_beside
from ....kernels.cuda.source import c_function, literal
from ....kernels.entrywise import Argument, Place, Row, Scalar, Total
from ...driver.solver import dense_stiff_cost, method_facts
from ...events.bernstein import points_and_matrix
from ...methods.butcher import Tableau
from ...methods.rosenbrock import RODAS5P
from ...methods.step_kernels import piece_count, rows_of_stages, step_function
from ...model.system import MAX_DENSE, System, gradient_function
from ...native import records as s
from ..control import aim, weigh
from ..native import records as e
from ..static_lu import factorisation, substitution
from ..worker import OWN

MAX_GUARDS, MAX_NUMBERS, MAX_STIFF_WORK = 100, 2000, 30_000
RTOL, SETTINGS = e.SETTINGS, e.SETTINGS + 1  # A thread's settings are the lanes' and one more.
SLIDES, NEEDS_PIVOTS = s.SLIDES_TWICE + 1, s.SLIDES_TWICE + 2  # Statuses that refuse the call.
# Vectors and parameters up to these lengths can be in registers, so loops over them are unrolled.
_SHORT_VECTOR, _FEW_NUMBERS = 24, 100
_INLINED = 500  # A model of more operations is called, so that its text is compiled only once.

_TOTALS = s.SIZE, s.ERROR, s.SECOND_ERROR, s.RATE_GAP, s.STATE_GAP
_CALLEES = {
    s.RATE: "call_rate", s.DRIFT: "call_drift", s.FACTORISE: "call_factorise", s.SOLVE: "call_solve"
}  # fmt: skip
_SPELLING: dict[Place, str] = {
    Scalar(s.T): "z.t", Scalar(s.H): "z.h", Scalar(s.T_NEW): "z.t_new", Scalar(s.THETA): "z.theta",
    Scalar(s.RTOL): "z.settings[RTOL]", Argument(0): "given", Row(s.TOLERANCE): "z.tolerance",
    Row(s.Y): "z.y", Row(s.RATE_NOW): "z.rate",
    Row(s.Y_NEW): "z.y_new", Row(s.RATE_NEW): "z.rate_new",
    **{Total(total): f"z.totals[{i}]" for i, total in enumerate(_TOTALS)},
    **{Row(s.PIECES + i): f"z.pieces[{i}]" for i in range(s.MAX_PIECES)},
    **{Row(s.STAGES + i): f"z.stages[{i}]" for i in range(s.ROWS - s.STAGES)},
}  # fmt: skip
_CONSTANTS = {
    s: "EXPLICIT STIFF RUNNING FINISHED TERMINATED UNDEFINED STALLED EXHAUSTED ZENO CYCLING "
    "EVENT TIMED COMPARISON LOWER UPPER NONE PENDING FIRING CROSSED GRAZING SIMULTANEOUS "
    "SCAN_POINTS COINCIDENT SAFETY TOP_TERM",
    e: "START END DIRECTION MAX_STEPS STATUS STEP_COUNT DOUBTED SUMMARY",
}


def _guards(system: System) -> list[Any]:
    return [guard for guard in system.guards if guard.kind != s.EXIT]


def check_model(system: System, opaque: bool) -> None:
    """Refuse a model that one thread cannot run."""
    if opaque:
        raise DeviceError(
            "The model calls rd.opaque code, or code that cannot be traced, and a GPU cannot call "
            'Python. Write that part in NumPy, or pass device="cpu".'
        )
    sizes = [
        (system.n, MAX_DENSE, "states"),
        (system.equations.rate.function.work, MAX_UNROLLED, "operations"),
        (system.equations.parameters, MAX_NUMBERS, "parameters, constants and entries of tables"),
        (len(_guards(system)), MAX_GUARDS, "events and switches"),
    ]
    for size, most, what in sizes:
        if size > most:
            raise DeviceError(
                f"The model has {size:,} {what}, and a thread of a GPU takes at most {most:,}. "
                'Pass device="cpu".'
            )


def _control(explicit: Tableau, method: int) -> str:
    def terms(graph: Graph, *inputs: Indices) -> list[Term]:
        return [Term(graph, slot) for slot in np.concatenate(inputs).tolist()]

    def aimed(graph: Graph, t: Indices, size: Indices, settings: Indices) -> list[Any]:
        given = terms(graph, np.array([ZERO]), t, t, size)
        lane = dict(zip((e.VERDICT, s.T, s.T_NEW, e.SIZE), given, strict=True))
        return [aim(lane, terms(graph, settings))[s.T_NEW].slots]

    def weighed(graph: Graph, *inputs: Indices) -> list[Any]:
        names = s.T, s.H, e.REJECTED, e.STREAK, -1, *_TOTALS
        lane = dict(zip(names, terms(graph, *inputs[:-1]), strict=True))
        return [x.slots for x in weigh(explicit, method, lane, terms(graph, inputs[-1]), lane[-1])]

    return c_function("aim", define(aimed, 1, 1, e.SETTINGS)) + c_function(
        "weigh", define(weighed, *[1] * 5, len(_TOTALS), e.SETTINGS)
    )


def _by_guard(name: str, functions: dict[int, Function], duals: int = 0) -> str:
    """`name(guard, t, y, p, result)`, which does nothing for a guard that has no function."""
    cases = "".join(f"case {g}: return {name}{g}(t, y, p, result);\n" for g in functions)
    return "".join(c_function(f"{name}{g}", each, duals) for g, each in functions.items()) + (
        f"__device__ __noinline__ void {name}(int g, const double* t, const double* y, "
        f"const double* p, double* result) {{ switch (g) {{\n{cases}}} }}\n"
    )


def _table(values: Sequence[Any]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


class Program:
    """A model whose numbers have `duals` entries, as in `on_duals`.

    With `inside`, a sample may lie inside a step. Without, the stages need not outlive the step.
    """

    def __init__(
        self, system: System, explicit: Tableau, inside: bool, active: Indices, seeds: Indices
    ) -> None:
        """`seeds` is by active parameter and direction: ZERO, ONE, or −1 where it is not known."""
        self.system, self.explicit, self.inside, self.active = system, explicit, inside, active
        self.duals, self.seeds = 1 + seeds.shape[1], None if (seeds < 0).any() else seeds
        self.guards, self.length = _guards(system), system.n * self.duals
        self.saved = 9 + 2 * self.length + self.duals + system.n  # The doubles of `Saved`.
        self.saved += bool(self.guards) * (7 * len(self.guards) + system.memory + 1)
        self._texts: dict[int, tuple[str, int]] = {}

    def _function(self, kind: int, plain: tuple[int, ...] = (0,), index: int = 0) -> Function:
        function = self.system.function(kind, index)
        if self.duals == 1:
            return function
        return on_duals(function, self.duals, self.active, plain, self.seeds)

    def _stiff(self) -> tuple[dict[str, Function], int]:
        factorise, pattern = factorisation(self.system.function(s.JACOBIAN))
        solve = substitution(pattern, self._function(s.CURVATURE, (0, 2)), self.duals)
        if (work := max(factorise.work, solve.work)) > MAX_STIFF_WORK:
            raise DeviceError(
                f"The stiff method's linear algebra takes {work:,} operations for this model, and "
                f'a thread of a GPU takes at most {MAX_STIFF_WORK:,}. Pass device="cpu", or an '
                'explicit method such as "Tsit5".'
            )
        functions = {"drift": self._function(s.DRIFT), "factorise": factorise, "solve": solve}
        return functions, int(pattern.sum())

    def _guard_text(self) -> str:
        system, count = self.system, len(self.guards)
        declared = range(len(system.equations.events))

        def guards(graph: Graph, *inputs: Indices) -> list[Indices]:
            values, free = system.function(s.GUARDS).inline(graph, *inputs)
            return [values[:count], np.append(np.full(len(declared), ZERO), free)[:count]]

        gradients = {
            g: gradient_function(system.function(s.GRADIENT, g), self.active) for g in range(count)
        }
        resets = {g: self._function(s.RESET, (), g) for g in declared if self.guards[g].acts}
        fields, nodes = ", ".join(self.guards[0]._fields), points_and_matrix().ravel()
        facts = _table([_table([*map(int, guard)]) for guard in self.guards])
        return "".join(
            [
                f"struct Facts {{ int {fields}; }};\n__constant__ Facts FACTS[] = {facts};\n",
                f"__constant__ double NODES[] = {_table([*map(literal, nodes)])};\n",
                c_function("model_guards", define(guards, 1, system.n, system.size), 1),
                _by_guard("model_gradient", gradients),
                _by_guard("model_enabled", {g: system.function(s.ENABLED, g) for g in declared}, 1),
                _by_guard("model_reset", resets, self.duals),
            ]
        )

    def _build(self, method: int) -> tuple[str, int]:
        system, steps = self.system, RODAS5P if method == s.STIFF else self.explicit
        functions, factors = self._stiff() if method == s.STIFF else ({}, 1)
        rate = self._function(s.RATE)
        work = rate.work + sum(function.work for function in functions.values())
        stages, numbers = len(rows_of_stages(steps)), system.size + len(self.active) * self.duals
        unrolled = self.length <= _SHORT_VECTOR and numbers <= _FEW_NUMBERS
        inlined = unrolled and work <= _INLINED and not self.guards
        constants = {
            name: getattr(module, name)
            for module, names in _CONSTANTS.items()
            for name in names.split()
        } | {
            "METHOD": method, "STATES": system.n, "DUALS": self.duals, "LENGTH": self.length,
            "PARAMETERS": system.size, "MEMORY": system.memory, "ACTIVES": len(self.active),
            "GUARDS": len(self.guards), "GUARDS_READ_STATE": int(system.guards_read_state),
            "STAGES": stages, "PIECES": piece_count(steps), "FACTORS": factors, "OWN": f"{OWN}LL",
            "EXPONENT": literal(method_facts(self.explicit)[method * s.FACTS + s.EXPONENT]),
            "INSIDE": int(self.inside), "SAVED": self.saved, "SLIDES": SLIDES, "RTOL": RTOL,
            "SETTINGS": SETTINGS, "NEEDS_PIVOTS": NEEDS_PIVOTS,
            "COSTLIER": literal(dense_stiff_cost(system.n)),
            "UNROLL": '_Pragma("unroll")' if unrolled else '_Pragma("unroll 1")',
            "CALLEE": "INLINE" if inlined else "COLD",
        }  # fmt: skip
        kinds = {
            "step": s.STEP, "dense": s.DENSE,
            "interpolant": s.INTERPOLATE, "interpolant_slope": s.SLOPE,
        }  # fmt: skip
        files = ["inside", *["scan", "settle", "instant"] * bool(self.guards), "march"]
        parts = [
            *[f"#define {name} {value}\n" for name, value in constants.items()],
            "__device__ inline int active(int i) { "
            f"constexpr int all[] = {_table([*self.active.tolist(), 0])}; return all[i]; }}\n",
            *[c_function(f"model_{name}", function) for name, function in functions.items()],
            c_function("model_rate", rate, self.duals),
            self._guard_text() if self.guards else "",
            _control(self.explicit, method),
            text_beside(__file__, "thread.cu"),
            *[c_sweep(x, *step_function(steps, k), _SPELLING, _CALLEES) for x, k in kinds.items()],
            *[text_beside(__file__, f"{name}.cu") for name in files],
        ]
        looks = bool(self.guards) * (system.latched.work + 20 * (self.length + len(self.guards)))
        return "".join(parts), stages * (work + stages * self.length) + 3 * s.SCAN_POINTS * looks

    def text(self, method: int) -> tuple[str, int]:
        """The kernel `march`, and about how many operations one of its steps takes."""
        if method not in self._texts:
            self._texts[method] = self._build(method)
        return self._texts[method]


@lru_cache(maxsize=64)
def _program(
    system: System, explicit: Tableau, inside: bool, directions: int, active: bytes, seeds: bytes
) -> Program:
    columns = np.frombuffer(active, np.intp)
    table = np.frombuffer(seeds, np.intp).reshape(len(columns), directions)
    return Program(system, explicit, inside, columns, table)


def program(
    system: System, explicit: Tableau, inside: bool, origin: Indices, passes: Indices
) -> Program:
    """The one program for all `passes`, each a row of the columns to differentiate by.

    `origin` is that of the parameters. The seeds of a single pass are compiled in.
    """
    active = np.flatnonzero(np.isin(origin, passes))
    seeds = np.where(len(passes) == 1, origin[active, None] == passes[0], -1).astype(np.intp)
    return _program(system, explicit, inside, passes.shape[1], active.tobytes(), seeds.tobytes())
