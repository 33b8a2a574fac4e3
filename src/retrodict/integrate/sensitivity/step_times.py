"""The times at which a solve's own steps end, as a node: the default `t_eval`."""

from ...graph.graph import Floats
from ...graph.structure import Node, Stale
from ...kernels.kernel import Kernel, callback
from ..driver.plan import SolvePlan
from ..driver.solver import Solver
from ..native import codes


def step_log(solver: Solver) -> Floats:
    """The time and the outputs at the start, and after each step."""
    size = 1 + solver.plan.system.observed
    return solver.logs[codes.STEP_LOG][: solver.state.counts.logged * size].reshape(-1, size)


class StepTimes(Node):
    """They have no derivative, and a replay must find as many."""

    may_go_stale = True

    def __init__(self, plan: SolvePlan, times: Floats, inputs: int) -> None:
        self.plan, self.times, self.inputs, self.size = plan, times, inputs, len(times)

    def value(self, *operands: Floats) -> Floats:
        return self.times

    def native(self) -> Kernel:
        solver = Solver(self.plan, logging=True)

        def again(inputs: Floats, times: Floats) -> None:
            solver.start(inputs)
            solver.complete()
            if solver.state.counts.logged != self.size:
                raise Stale
            times[:] = step_log(solver)[:, 0]

        return callback(again, (self.inputs, self.size))
