"""`solve_ensemble`: from a user's model and arrays to members, and to a result."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...errors import DataError, DeviceError, TraceError, warn
from ...graph.graph import CONSTANT, ONE, SYMBOLIC, ZERO, Floats, Indices, joined
from ...kernels.cuda import runtime
from ...kernels.cuda.runtime import check_gpu_memory, cupy, fetch, is_remote, put, using
from ...runtime.memory import check_memory
from ...runtime.parallel import check_client
from ...trace.array import Traced, asarray, lift
from ...trace.tape import active, recording
from ..driver.options import check_options, method_named
from ..model.event import Events, UserFunction, as_events
from ..model.tracing import UserModel
from ..problem import pose, real_vector, watch_model
from .cuda.members import OnGpu
from .cuda.program import check_model
from .members import FEWER, Members, Solved
from .native.records import OWN, SUMMARY
from .nodes import Ensemble
from .result import ARGUMENTS, ArgumentLayout, EnsembleInputs, EnsembleResult

Rows = Floats | Traced  # `y0` or `params`. A CuPy array stands in for NumPy's.
_CARRIED = {None: (), "y0": ("y0",), "params": ("params",), "both": ARGUMENTS}
_TRACED_BYTES = 150  # For each result in a trace, with its share of a loss and of derivatives.


def solve_ensemble(
    fun: UserFunction,
    t_span: ArrayLike,
    y0: ArrayLike,
    params: ArrayLike,
    t_eval: ArrayLike,
    *,
    method: str = "auto",
    rtol: float = 1e-8,
    atol: ArrayLike = 1e-10,
    events: Events = None,
    device: str = "cpu",
    client: Any = None,
    sensitivities: str | None = None,
    max_step: float = np.inf,
    max_steps: int | None = None,
) -> EnsembleResult:
    """Solve y′ = fun(t, y, p) for many starts or parameters, each with its own steps.

    Args:
        fun: Written for one member, as for `solve_ivp`.
        y0: Shaped (n,) for all members, or (batch, n).
        params: Shaped (m,) for all members, or (batch, m).
        t_eval: Times within the span, in any order.
        method: Any adaptive method of `solve_ivp`. With "auto", each member chooses for itself.
        events: As for `solve_ivp`. Guards and resets take (t, y, p).
        device: "cpu"; or "cuda" or "cuda:1" for a GPU, where CuPy arrays in give CuPy arrays out.
        client: A Dask client to run on, in place of this machine's cores.
        sensitivities: "y0", "params" or "both": Jacobians to compute along with the solution, and
            to keep. `vjp` then solves nothing again.

    Returns:
        `y`, shaped (batch, n, times), `success`, shaped (batch,), and `vjp` for gradients. A member
        that fails is NaN from there on, and a warning names it. The others are unaffected.
    """
    gpu = runtime.check_device(device)
    check_client(client)
    remote = is_remote(y0) or is_remote(params)
    _check_sides(gpu, client, remote)
    if not isinstance(sensitivities, str | None) or sensitivities not in _CARRIED:
        raise DataError(
            f'sensitivities={sensitivities!r} is unknown. Choose "y0", "params", "both" or None.'
        )
    carried = _CARRIED[sensitivities]
    arrays = {"y0": _rows("y0", y0, "n"), "params": _rows("params", params, "m")}
    count, n = _count(*arrays.values()), arrays["y0"].shape[-1]
    if n == 0:
        raise DataError("y0 is empty. Give a number for each state.")
    if t_eval is None:
        raise DataError("t_eval is needed, because each member takes its own steps. Give times.")
    times = real_vector("t_eval", fetch(t_eval))
    _check_method(method)
    options = check_options(n, n, method, rtol, fetch(atol), None, None, max_step, max_steps)
    own = {name: x for name, x in arrays.items() if x.ndim == 2 and len(x) == count}
    arrays = {name: x if name in own else asarray(fetch(x)) for name, x in arrays.items()}
    numbers = n * len(times) * (1 + sum(arrays[name].shape[-1] for name in carried))
    numbers += n + 1 + SUMMARY + sum(x.shape[1] for x in own.values())
    nested = active() is not None

    with using(gpu), recording() as tape:
        what = f"an ensemble of {count:,} members, whose y has shape {(count, n, len(times))},"
        size = (_TRACED_BYTES if nested else 8) * count * numbers
        (check_gpu_memory if remote else check_memory)(size, what, FEWER)
        parameters = _Parameters(_example(arrays["params"]))
        model = UserModel(fun, None, as_events(events), parameters.call, n)
        start = _example(arrays["y0"]) if "y0" in own else arrays["y0"].reshape(n)
        problem = pose(model, fetch(t_span), start, options)
        if problem.writing:
            raise TraceError(
                f"the reset of event {problem.writing[0]} changes something besides the state, "
                "which the members of an ensemble cannot share. Count or record in a state instead."
            )
        order, ordered = problem.ordered(times)
        inputs = problem.inputs(ordered)
        slots, origin, arguments = _arrange(inputs, 2 + len(times), parameters, arrays, own)
        _check_column(arguments["params"], origin, count)
        shared = Traced(tape, slots)
        rows = _side_by_side(count, [*own.values()], remote)
        # A solve's outputs are by time, in its own order, and end with the last state and time.
        samples = order.argsort() * n + np.arange(n)[:, None]
        picks = np.append(samples, len(times) * n + np.arange(n + 1))
        plan = replace(problem.plan, samples=len(times) + 1)
        members, watch = Members(plan, origin, picks, client, problem.opaque), None
        if gpu is not None:
            check_model(plan, problem.opaque)
            members = OnGpu(plan, origin, picks, None, False, gpu)
        if problem.opaque and count:
            watch = watch_model(plan, *members.alone(shared.peek(), _values(rows[0])))

        if count and (shared.level > CONSTANT or isinstance(rows, Traced)):
            tape.watches += [watch] if watch else []
            node = Ensemble(members, len(slots), *rows.shape)
            results = Traced(tape, node(tape.graph, slots, lift(rows).slots))
            tape.graph.settle()  # So that a failure is reported at the line that asked.
            table = results[: node.results].reshape(count, -1)
            summaries = results[node.results :].reshape(count, -1)
            solved = Solved(table[:, : samples.size], table[:, samples.size :], summaries)
            carried = ()
            source = EnsembleInputs(members, shared, rows, arguments, watch)
        else:
            source = EnsembleInputs(members, shared.peek(), _values(rows), arguments, watch)
            columns = joined(arguments[name].columns for name in carried)
            solved = members.values(source.shared, source.own, columns)
            members.report(source.shared, source.own, solved.summaries)
    with using(gpu):
        return EnsembleResult(source, times.copy(), solved, carried)


def _check_sides(gpu: int | None, client: object, remote: bool) -> None:
    if remote and gpu is None:
        raise DataError('y0 or params is a CuPy array. Pass device="cuda", or call its .get().')
    if gpu is not None and client is not None:
        raise DeviceError("A Dask client runs ensembles on CPUs. Leave out `client` or `device`.")
    if remote and active() is not None:
        raise DeviceError(
            "rd.grad and the other transforms take NumPy arrays, and y0 or params is CuPy's. Call "
            "its .get(); or keep it on the GPU, and use runs.vjp outside the transform."
        )


def _side_by_side(count: int, parts: list[Rows], remote: bool) -> Any:
    """The members' own numbers, as a copy: `vjp` must not see what the caller changes later."""
    if not remote:
        return np.concatenate([np.empty((count, 0)), *parts], axis=1)
    rows, start = cupy().empty((count, sum(part.shape[1] for part in parts))), 0
    for part in parts:
        rows[:, start : (start := start + part.shape[1])] = put(part)
    return rows


def _check_method(method: object) -> None:
    chosen = method_named(method)
    if chosen is not None and (chosen.traits.external or not chosen.error_order):
        raise DataError(
            f'method={method!r} does not run ensembles. Choose an adaptive one, such as "auto", '
            '"Tsit5" or "Rodas5P"; max_step bounds its steps.'
        )


def _rows(name: str, value: Any, size: str) -> Any:
    """An argument as real numbers, traced or plain, in at most two dimensions."""
    try:
        if is_remote(value):
            array = value if value.dtype.kind in "biuf" else None
        else:
            array = None if value is None or np.iscomplexobj(value) else asarray(value)
    except (TypeError, ValueError):
        array = None
    if array is None or array.ndim > 2:
        found = repr(value)[:60] if array is None else f"has shape {array.shape}"
        raise DataError(
            f"{name} must be real numbers in the shape ({size},) or (batch, {size}), and "
            f"{'is ' * (array is None)}{found}." + " For none, pass []." * (value is None)
        )
    return array if array.ndim else array.reshape(1)


def _count(y0: Rows, params: Rows) -> int:
    counts = {len(array) for array in (y0, params) if array.ndim == 2} - {1}
    if len(counts) > 1:
        raise DataError(
            f"y0 has shape {y0.shape} and params has shape {params.shape}, so they differ in the "
            "number of members. Give each a row for every member, or one row for all."
        )
    return counts.pop() if counts else 1


def _check_column(params: ArgumentLayout, origin: Indices, count: int) -> None:
    """A flat sweep over one parameter is taken for one member's parameters."""
    size = len(params.columns)
    if len(params.shape) == 1 and size > 4 and count in (1, size):
        read = np.isin(params.columns, origin)
        if read[0] and not read[1:].any():
            warn(
                f"params has shape ({size},), so all members share it, and the model reads only "
                "p[0]. For one number for each member, pass a column: params[:, None]."
            )


def _values(array: Rows) -> Floats:
    return array.peek() if isinstance(array, Traced) else array


def _example(array: Rows) -> Floats:
    """Numbers at which to trace the model: the first member's, where they are finite."""
    if array.size == 0:
        return np.ones(array.shape[-1])
    first = _values(fetch(array[0] if array.ndim == 2 else array))
    return np.where(np.isfinite(first), first, 1.0).astype(float)


class _Parameters:
    """Gives the user's functions a `p` that has no value, so that each member can branch on it."""

    def __init__(self, example: Floats) -> None:
        self.example = example
        # Each traced function has symbols of its own, so that they share no work. By its time:
        self._symbols: dict[int, Indices] = {}

    def call(self, function: UserFunction, t: object, y: object, *last: object) -> object:
        if not isinstance(t, Traced):
            return function(t, y, self.example.copy(), *last)
        if t.slots not in self._symbols:
            self._symbols[t.slots] = t.tape.graph.source(self.example, SYMBOLIC)
        return function(t, y, Traced(t.tape, self._symbols[t.slots].copy()), *last)

    def symbols(self) -> list[Indices]:
        return list(self._symbols.values())


def _arrange(
    inputs: Indices,
    first: int,
    parameters: _Parameters,
    arrays: dict[str, Rows],
    own: dict[str, Rows],
) -> tuple[Indices, Indices, dict[str, ArgumentLayout]]:
    """The shared slots, the origin of each of a solve's inputs, and where the arguments are."""
    origin, arguments, column = 2 + np.arange(len(inputs)), {}, OWN
    slots = np.concatenate([[ZERO, ONE], inputs])
    for name, array in arrays.items():
        size = array.shape[-1]
        if name in own:
            columns, column = column + np.arange(size), column + size
        else:
            columns, slots = len(slots) + np.arange(size), np.append(slots, lift(array).slots)
        arguments[name] = ArgumentLayout(array.shape, columns, name in own)
    origin[first : first + arrays["y0"].shape[-1]] = arguments["y0"].columns
    for symbols in parameters.symbols():
        read = np.isin(inputs, symbols)
        origin[read] = arguments["params"].columns[symbols.searchsorted(inputs[read])]
    slots[2 : 2 + len(inputs)][origin != 2 + np.arange(len(inputs))] = ZERO
    return slots, origin, arguments
