"""Each demo runs from the command, draws its plot and recovers what it claims to."""

import re

import numpy as np
import pytest
from typer.testing import CliRunner

import retrodict as rd
from retrodict.cli.commands import app
from retrodict.demos import heat


@pytest.fixture
def demo(tmp_path):
    """Runs a demo, which writes in `tmp_path`, and gives what it prints."""

    def run(name):
        arguments = ["demo", name, "--out", str(tmp_path)]
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        return done.stdout

    return run


def test_demos_are_listed():
    listed = CliRunner().invoke(app, ["demo"]).stdout.split("\n\n")[0].splitlines()
    assert [line.split()[0] for line in listed] == [
        "amplifier",
        "balls",
        "beam",
        "bunny",
        "cauer",
        "decay",
        "dosing",
        "ensemble",
        "heat",
        "inclusion",
        "lynx_hare",
        "orbit",
        "pinene",
        "plate",
        "stat5",
        "stretch",
        "swing_up",
        "theophylline",
        "throw",
    ]


def test_amplifier(demo, tmp_path):
    demo("amplifier")
    fit = rd.FitResult.load(tmp_path / "amplifier.json")
    assert fit.success
    for name, true in {"C3": 3e-6, "R4": 9000, "R7": 9000}.items():
        assert abs(fit.params[name] - true) < 3 * fit.stderr[name] < 0.3 * true


@pytest.mark.slow
def test_swing_up(demo):
    assert re.search(r"Converged.*\nIt ends at \(-?0.000000, 1.000000\)", demo("swing_up"))


def test_pinene(demo):
    assert "SSE 19.87217" in demo("pinene")


def test_heat(tmp_path, capsys):
    heat.main(tmp_path, steps=30)
    assert float(re.search(r"error is (.*)%, from 31.5%", capsys.readouterr().out)[1]) < 12
    assert (tmp_path / "heat.png").stat().st_size > 10_000


def test_ensemble(demo):
    printed = demo("ensemble")
    assert "90,000 members" in printed
    assert float(printed.split("the median error is ")[1].split(".")[0]) < 1e-7


def test_decay(demo):
    printed = demo("decay")
    assert "1.99784557011" in printed
    assert "θ = 2.0000000" in printed


def test_orbit(demo):
    assert demo("orbit").count("loss 2.056431e-04") == 2


def test_cauer(demo, tmp_path):
    assert "synthetic" in demo("cauer")
    result = rd.FitResult.load(tmp_path / "cauer.json")
    true = [1.072, 0.26380178, 1.682, 0.83653783, 0.7262, 1.304, 0.8586]
    assert result.success
    assert result.params["p"] == pytest.approx(true, rel=1e-6)
    assert np.mean(result.residuals**2) < 1e-12


def test_balls(demo, tmp_path):
    assert "synthetic" in demo("balls")
    for count in (3, 7, 15):
        result = rd.FitResult.load(tmp_path / f"balls_{count}.json")
        assert result.success
        assert len(result.residuals) == 2 * count * 500
        assert result.params == pytest.approx({"g": 9.81, "e_w": 0.5, "e_b": 0.6}, rel=1e-6)


def test_dosing(demo, tmp_path):
    assert "synthetic" in demo("dosing")
    result = rd.FitResult.load(tmp_path / "dosing.json")
    assert (result.success, result.warnings) == (True, [])
    for name, true in {"lag": 0.4, "ka": 1.5, "ke": 0.1, "volume": 30}.items():
        assert abs(result.params[name] - true) < 3 * result.stderr[name] < 0.15 * true


def test_lynx_hare(demo):
    printed = demo("lynx_hare")
    for text in (
        "the SSE is 594.7446",
        "SSE 594.7446",
        "SSE of logarithms 2.018661",
        "of 20 starts",
    ):
        assert text in printed


def test_theophylline(demo):
    assert "SSE 54.12916 from 132 observations in 12 groups" in demo("theophylline")


def test_stat5(demo, tmp_path):
    assert "log-likelihood 138.222," in demo("stat5")
    result = rd.FitResult.load(tmp_path / "stat5.json")
    assert (result.success, result.at_bound) == (True, ["k_exp_hetero", "k_imp_homo"])
    assert result.nll == pytest.approx(138.2219760, abs=2e-6)
    assert result.nfev < 60
    sigmas = [result.params[name] for name in result.noise_params]
    assert sigmas == pytest.approx([3.8519, 6.5893, 3.152], rel=1e-4)
    decades = result.stderr["k_phos"] / result.params["k_phos"] / np.log(10)
    assert decades == pytest.approx(0.044438, rel=1e-3)
