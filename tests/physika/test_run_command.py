"""`retrodict run`, the founding tutorial, and the benchmark's programs."""

import json
import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

import retrodict as rd
from retrodict.cli.commands import app
from retrodict.demos import FOLDER

TUTORIAL = os.environ.get("PHYSIKA_TUTORIAL")  # The path of its text, which is not ours to share.
WORKLOADS = Path(__file__).parents[2] / "benchmarks" / "physika"
θ = 1.997845570116134  # By the reference implementation, after 1,000 epochs.


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("retrodict.physika.runtime.display._has_screen", lambda: False)

    def command(text, *options):
        Path("p.phyk").write_bytes(text.encode())
        return CliRunner().invoke(app, ["run", "p.phyk", *options], catch_exceptions=False)

    return command


def dumped():
    return json.loads(Path("out.json").read_text("utf-8"))


@pytest.mark.skipif(not TUTORIAL, reason="PHYSIKA_TUTORIAL does not name the tutorial's text")
def test_the_tutorial(run):
    done = run(Path(TUTORIAL).read_text("utf-8").partition("Full Code")[2], "--dump", "out.json")
    assert (done.exit_code, done.stdout) == (0, "  ✓ No type errors found\n")
    assert dumped()["θ"] == pytest.approx(θ, abs=1e-12)
    assert Path(done.stderr.removeprefix("The plot is in ").strip()).stat().st_size > 10_000


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("    ", "\t").replace("\n", "\r"),
        lambda text: text.replace("\n        ", "\n\t    ").replace("\n", "  \n\n \t\n").rstrip(),
    ],
    ids=["clean", "BOM and CRLF", "tabs and CR", "blank lines and mixed margins"],
)
def test_the_demo_however_it_is_saved(run, saved):
    done = run(saved((FOLDER / "decay.phyk").read_text("utf-8")), "--dump", "out.json")
    assert done.exit_code == 0
    assert dumped()["first_slope"] == pytest.approx(-0.13433625351377315, abs=1e-15)
    assert dumped()["θ"] == pytest.approx(θ, abs=1e-12)
    assert Path("p.png").exists()


def test_dump_and_seed(run):
    text = "n = 3\nA = [[1, 2]]\nz = 1 + 2j\nbad = [log(-1)]\nx ~ 𝒩(0, 1)\nf = sin\nx"
    outputs = [run(text, "--seed", seed, "--dump", "out.json").stdout for seed in "122"]
    assert outputs[0] != outputs[1] == outputs[2]
    x = float(outputs[2].split()[-3])
    assert dumped() == {"n": 3, "A": [[1, 2]], "z": [1, 2], "bad": [None], "x": x}
    assert run(text, "--dump", "p.phyk").exit_code == run(text, "--seed", "-1").exit_code == 2


def test_type_errors_stop_it_before_it_runs(run):
    done = run("print(1)\nx: ℝ = [1, 2]\n")
    cause = "`x` is declared as ℝ, but is ℝ[2]."
    assert done.exit_code == 1
    assert done.stdout == f"Type errors found:\n  ✗ Line 2: {cause}\n1 type error(s) found.\n"
    assert done.stderr == f"Error: p.phyk:2: {cause}\n    x: ℝ = [1, 2]\n           ^^^^^^\n"


def test_a_fault_keeps_the_output_so_far_and_dumps_nothing(run):
    done = run("1\n1 / 0\n", "--dump", "out.json")
    assert (done.exit_code, done.stdout.splitlines()[1:]) == (1, ["1 ∈ ℝ"])
    assert done.stderr.startswith("Error: p.phyk:2: Division by zero.")
    assert not Path("out.json").exists()


# The parameters after one epoch are PyTorch's, from benchmarks/physika_peers.py.
@pytest.mark.parametrize(
    ("name", "after", "most"),
    [
        ("sir", [0.2812114035627055, 0.10857431021658319], 15),
        ("neuron", [110.0000871441882, 33.999734376529254, 0.3058687322525608], 15),
        ("heat", 0.735770139395266, 5),
        ("allen_cahn", [0.01975765640954314, 0.9000810441884978], 3),
    ],
)
def test_later_epochs_of_the_workloads_are_one_replay_each(name, after, most):
    program = rd.physika.load(WORKLOADS / f"{name}.phyk", run=False)
    program.epochs = 1
    program.run()
    assert program["α" if name == "heat" else "θ"] == pytest.approx(after, rel=1e-12)
    counts = []
    for epochs in (8, 12):
        program = rd.physika.load(WORKLOADS / f"{name}.phyk", run=False)
        program.epochs = epochs
        program.run()
        units = program._machine.units
        counts.append((sum(u.recordings for u in units), sum(u.replays for u in units)))
    assert counts[0][0] == counts[1][0] <= most
    assert counts[1][1] - counts[0][1] == 4
