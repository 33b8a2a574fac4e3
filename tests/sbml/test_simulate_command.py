"""`retrodict simulate`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sbml_models as m
from PIL import Image
from typer.testing import CliRunner

from retrodict.cli.commands import app


def simulate(*arguments):
    return CliRunner().invoke(app, ["simulate", *arguments], catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.xml").write_text("<html/>")
    Path("decay.xml").write_text(m.document(*m.DECAY, name=r"$\not mathematics$"))


def test_it_prints_what_changes_and_writes_everything():
    done = simulate(
        "decay.xml", "--until", "4", "--set", "k=0.25", "--set", "[A]=1", "--out", "out"
    )
    assert done.exit_code == 0, done.stderr
    header, *rows = done.stdout.splitlines()
    assert header.split() == ["time", "[A]", "[B]"]
    assert np.allclose(np.loadtxt(rows)[-1], [4, 1 / np.e, 2 - 2 / np.e])
    table = pd.read_csv("out/simulation.csv")
    assert list(table) == ["time", "A", "[A]", "B", "[B]", "V", "k", "R"]
    assert np.allclose(table["A"], 2 * np.exp(-np.linspace(0, 1, 101)))
    with Image.open("out/simulation.png") as picture:
        assert picture.width > 600


def test_a_model_with_nothing_in_it():
    Path("empty.xml").write_text(m.document())
    done = simulate("empty.xml", "--until", "1", "--points", "2", "--out", "out")
    assert done.stdout.split() == ["time", "0", "1"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("decay.xml --until 0", 2, "not a positive time"),
        ("decay.xml --until nan", 2, "not a positive time"),
        ("decay.xml --until 1 --set k", 2, "ID=V"),
        ("decay.xml --until 1 --set k=0,5", 2, "not a number"),
        ("decay.xml --until 1 --set kk=1", 1, "Error: the model has no id 'kk'"),
        ("page.xml --until 1", 1, "Error: page.xml:1: this is not SBML"),
        ("none.xml --until 1", 1, "Error: Cannot read none.xml"),
    ],
)
def test_bad_input_gets_one_message(arguments, status, message):
    done = simulate(*arguments.split())
    assert (done.exit_code, done.stdout) == (status, "")
    assert message in done.stderr
