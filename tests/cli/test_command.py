"""The `retrodict` command, as a user meets it."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import retrodict as rd
from retrodict import demos
from retrodict.cli.commands import app

LINE = "def model(t, a=0.0, b=1.0):\n    return a + b * t\n"


def run(*arguments):
    return CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)


def python(*arguments):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, encoding="utf-8", check=False
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("data.csv").write_text("t,y\n0,1\n1,3.1\n2,4.9\n3,7\n")
    Path("model.py").write_text(LINE)


def test_pinene_from_a_fresh_process():
    files = demos.FOLDER / "pinene.py", demos.FOLDER / "pinene.csv"
    done = python("-m", "retrodict", "fit", *files, "--out", "out")
    assert done.returncode == 0, done.stderr
    assert "SSE 19.87217 from 40 observations" in done.stdout
    assert "5.071e-07" in done.stdout
    written = sorted(path.name for path in Path("out").iterdir())
    assert written == ["fit.png", "report.html", "result.json"]
    assert rd.FitResult.load("out/result.json").params["k1"] == pytest.approx(5.925849e-5, rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "needed", "unneeded"),
    [
        (["--help"], "typer", {"numpy", "rich"}),
        (["demo"], "typer", {"numpy", "rich"}),
        (
            ["fit", "model.py", "data.csv"],
            "numpy",
            {"matplotlib", "pandas", "scipy.optimize", "rich"},
        ),
    ],
)
def test_only_what_is_needed_is_imported(arguments, needed, unneeded):
    done = python("-X", "importtime", "-m", "retrodict", *arguments)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert needed in imported
    assert not imported & unneeded


def test_the_version_is_the_projects(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    done = run("--version")
    assert (done.exit_code, done.stdout) == (0, f"retrodict {project['version']}\n")
    assert rd.__version__ == project["version"]


def test_options_reach_the_fit_and_json_is_alone_on_stdout():
    Path("model.py").write_text(
        "print('loading')\n"
        "def model(t, c, terms=3):\n"
        "    print('running')\n"
        "    return sum(c[i] * t**i for i in range(terms))\n"
    )
    Path("data.csv").write_text("Time (s),[bold]u[/],v\n0,1,0\n1,3,0\n2,5,0\n")
    options = ["--start", "c=[0,1e-3]", "--fix", "terms=2", "--json", "--out", "out"]
    names = ["--column", "t=Time (s)", "--column", "y=[bold]u[/]"]
    done = run("fit", "model.py", "data.csv", *options, *names)
    saved = json.loads(done.stdout)
    assert done.exit_code == 0
    assert saved["params"] == {"c": pytest.approx([1, 2]), "terms": 2}
    assert saved == json.loads(Path("out/result.json").read_text())
    assert "loading\nrunning" in done.stderr


def test_groups_starts_and_noise_reach_the_fit():
    Path("model.py").write_text(
        "import retrodict as rd\ndef model(c=rd.Param(1.0, per_group=True)):\n    return c\n"
    )
    Path("data.csv").write_text("Site;y\nnorth;1\nsouth;2\nnorth;4\nsouth;8\n")
    options = "--group", "site", "--starts", 3, "--noise", "lognormal", "--sigma", "fit", "--json"
    saved = json.loads(run("fit", "model.py", "data.csv", *options).stdout)
    assert saved["params"]["c"] == pytest.approx({"north": 2, "south": 4}, rel=1e-5)
    assert saved["params"]["sigma_y"] == pytest.approx(0.693147, rel=1e-5)
    assert saved["agreeing"] == 3
    assert "--group COLUMN" in run("fit", "model.py", "data.csv").stderr
    for wrong in (["--noise", "pink"], ["--starts", "0"]):
        assert run("fit", "model.py", "data.csv", *wrong).exit_code == 2


def test_a_model_may_import_its_neighbours_and_use_plain_python():
    Path("lab").mkdir()
    Path("lab/lab_helpers.py").write_text("import math\ndef grow(x):\n    return math.exp(x)\n")
    Path("lab/numpy.py").write_text(
        "from __future__ import annotations\n"
        "from dataclasses import dataclass\n"
        "from lab_helpers import grow\n"
        "@dataclass\n"
        "class Line:\n"
        "    slope: float\n"
        "def model(t, log_b=0.0):\n"
        "    return 1 + Line(grow(log_b)).slope * t\n"
        "if __name__ == '__main__':\n"
        "    raise RuntimeError\n"
    )
    done = run("fit", "lab/numpy.py", "data.csv")
    assert done.exit_code == 0, done.stderr
    assert "0.68956" in done.stdout


BLOW_UP = """import retrodict as rd
def model(t, k=2.0):
    return rd.solve_ivp(lambda t, y: k * y**2, (0, 3), [1], t_eval=t).y[0]
"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef model(t:\n", "model.py:2: SyntaxError"),
        ("\nimport absent_module\n", "model.py:2: ModuleNotFoundError"),
        ("def model(t, k=1):\n    return k * tt\n", "model.py:2: NameError: name 'tt'"),
        ("def model(t, k=1):\n    return {}['[red]']\n", "model.py:2: KeyError: '[red]'"),
        ("import sys\nsys.exit(0)\n", "model.py:2: the model's file calls exit()"),
        ("def f(t, k=1):\n    return t\n", "defines no function named `model`"),
        ("def model(x, k=1):\n    return x\n", "data.csv has no column 'x'"),
        (BLOW_UP, "fails at its start (k = 2)"),
    ],
)
def test_a_faulty_model_gets_one_message(source, message):
    Path("model.py").write_text(source)
    done = run("fit", "model.py", "data.csv")
    assert (done.exit_code, done.stdout) == (1, "")
    assert message in done.stderr
    assert done.stderr.startswith("Error: ")
    assert len(done.stderr.splitlines()) <= 2


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("fit absent.py data.csv", 1, "Cannot read absent.py"),
        ("fit model.py absent.csv", 1, "Cannot read absent.csv"),
        ("fit data.csv model.py", 1, "The model comes first"),
        ("fit model.py data.csv --start c=1", 1, "no such argument"),
        ("fit model.py data.csv --out data.csv/out", 1, "Cannot write"),
        ("fit model.py", 2, "Missing argument"),
        ("fit model.py data.csv --start a", 2, "not of the form k=V"),
        ("fit model.py data.csv --fix a=1,5", 2, "is not a number"),
        ("fit model.py data.csv --fix a=1 --fix a=2", 2, "given twice"),
        ("fit model.py data.csv --out data.csv", 2, "is a file"),
        ("demo nothing", 2, "try amplifier, balls, "),
    ],
)
def test_exit_status(arguments, status, message):
    done = run(*arguments.split())
    assert done.exit_code == status
    assert message in done.stderr


def test_a_fit_that_stalls_is_printed_but_fails():
    Path("model.py").write_text("def model(t, k=1.0):\n    return t + 0 * k\n")
    done = run("fit", "model.py", "data.csv")
    assert done.exit_code == 1
    assert "NOT converged" in done.stdout


def test_ctrl_c_exits_cleanly():
    Path("model.py").write_text(
        "import signal\ndef model(t, k=1.0):\n    signal.raise_signal(signal.SIGINT)\n"
    )
    done = run("fit", "model.py", "data.csv", "--out", "out")
    assert (done.exit_code, done.stderr) == (130, "Interrupted.\n")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("encoding", "first", "name"),
    [
        ("utf-8-sig", "", "µ (°C)"),
        ("utf-16", "", "µ (°C)"),
        ("cp1252", "# -*- coding: utf-8 -*-", "µ (°C)"),
        ("cp1251", "# coding: cp1251", "ток"),
    ],
)
def test_a_model_in_any_usual_encoding(encoding, first, name):
    source = f"""{first}
import retrodict as rd
def model(t, k=1.0):
    def rate(t, y):
        return k if t < 9 else 0.0  # Tracing needs the source of this branch.
    return {{{name!r}: rd.solve_ivp(rate, (0, 2), [0], t_eval=t).y[0]}}
"""
    Path("model.py").write_text(source, encoding)
    Path("data.csv").write_text(f"t,{name}\n1,2\n2,4\n", "utf-8")
    done = run("fit", "model.py", "data.csv", "--json")
    assert json.loads(done.stdout)["params"]["k"] == pytest.approx(2)
