"""The times at which a solve's own steps end, as a node: the default `t_eval`."""

from typing import Any

from ...graph.graph import Floats
from ...graph.structure import Node, Stale
from ...kernels.kernel import Kernel, callback
from ..driver.solver import Plan, Run
from ..native import records as s


def step_log(run: Run) -> Floats:
    """The time and the outputs at the start, and after each step."""
    size = 1 + run.state.observed
    return run.logs[s.STEP_LOG][: run.state.logged * size].reshape(-1, size)


class StepTimes(Node):
    """They have no derivative, and a replay must find as many."""

    may_go_stale = True

    def __init__(self, plan: Plan, times: Floats, inputs: int) -> None:
        self.plan, self.times, self.inputs, self.size = plan, times, inputs, len(times)

    def value(self, *operands: Any) -> Floats:
        return self.times

    def native(self) -> Kernel:
        run = Run(self.plan, logging=True)

        def again(inputs: Floats, times: Floats) -> None:
            run.start(inputs)
            run.complete()
            if run.state.logged != self.size:
                raise Stale
            times[:] = step_log(run)[:, 0]

        return callback(again, (self.inputs, self.size))
