import pytest

from retrodict.integrate.ensemble.worker import Worker


class Work:
    """The steps that members have tried, in lanes and singly."""

    def __init__(self):
        self.workers = []

    @property
    def lane_steps(self):
        return sum(each.state.host.wide_steps * each.state.lanes.width for each in self.workers)

    @property
    def single_steps(self):
        return sum(worker.state.host.single_steps for worker in self.workers)


@pytest.fixture
def work(monkeypatch):
    counted, build = Work(), Worker.__init__

    def noting(worker, *arguments):
        build(worker, *arguments)
        counted.workers.append(worker)

    monkeypatch.setattr(Worker, "__init__", noting)
    return counted
