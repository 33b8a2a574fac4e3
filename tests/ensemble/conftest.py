import pytest

from retrodict.integrate.ensemble.worker import Crew


class Work:
    """The steps that members have tried, in lanes and singly."""

    def __init__(self):
        self.crews = []

    @property
    def lane_steps(self):
        return sum(crew.state.wide_steps * crew.state.width for crew in self.crews)

    @property
    def single_steps(self):
        return sum(crew.state.single_steps for crew in self.crews)


@pytest.fixture
def work(monkeypatch):
    counted, build = Work(), Crew.__init__

    def noting(crew, *arguments):
        build(crew, *arguments)
        counted.crews.append(crew)

    monkeypatch.setattr(Crew, "__init__", noting)
    return counted
