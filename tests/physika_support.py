"""Running Physika programs from text."""

import textwrap

import pytest

import retrodict as rd
from retrodict.physika.runtime.replay import loops, training_loops, units, vector_loops


@pytest.fixture
def load(tmp_path):
    def run(text, **options):
        path = tmp_path / "program.phyk"
        path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        return rd.physika.load(path, plots=tmp_path, **options)

    return run


@pytest.fixture
def printed(load, capsys):
    def run(text):
        capsys.readouterr()
        load(text)
        return capsys.readouterr().out.splitlines()

    return run


@pytest.fixture
def fault(load):
    def run(text):
        with pytest.raises(rd.physika.PhysikaError) as caught:
            load(text)
        return str(caught.value)

    return run


def without_shortcuts(patch):
    """Make programs run statement by statement: no replay, no node, no vector of passes."""

    def call_in(self, tape, arguments, must):
        self.forget()
        if must:
            return original(self, tape, arguments, True)
        return self.run(*map(units._unmarked, arguments))

    original = units.Unit.call_in
    patch.setattr(units.Unit, "call_in", call_in)
    patch.setattr(loops.RegionUnit, "repeat", lambda *_: None)
    patch.setattr(training_loops.TrainingUnit, "attempt", lambda *_: None)
    patch.setattr(vector_loops.VectorLoop, "_attempt", lambda *_: None)


def agree(load, text, **options):
    """The program, after a check against its run without shortcuts."""
    fast = load(text, **options)
    with pytest.MonkeyPatch.context() as patch:
        without_shortcuts(patch)
        slow = load(text, **options)
    assert fast.numbers().keys() == slow.numbers().keys()
    for name, value in slow.numbers().items():
        assert fast[name] == pytest.approx(value, rel=1e-9, abs=1e-11), name
        assert isinstance(fast[name], int) == isinstance(value, int), name
    return fast


def work(program):
    units = program._machine.units
    return sum(unit.recordings for unit in units), sum(unit.replays for unit in units)
