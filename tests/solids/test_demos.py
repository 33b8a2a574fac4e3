"""What the worked examples recover."""

import re

import meshio
import numpy as np
from support import close

import retrodict as rd
from retrodict.demos import beam, bunny, inclusion, plate, stretch, throw


def test_beam(tmp_path, capsys):
    beam.main(tmp_path, steps=20)
    direct, adjoint, _, bfgs = capsys.readouterr().out.splitlines()
    assert direct.split("=")[1].replace("solves: 3", "solves: 1") == adjoint.split("=")[1]
    assert direct.endswith("solves: 3")
    assert "E = 2.0000e+06, ν = 0.4000" in bfgs
    assert sorted(path.name for path in tmp_path.iterdir()) == ["beam.png", "beam.vtu"]


def test_inclusion(tmp_path):
    inclusion.main(tmp_path, steps=20)
    young = meshio.read(tmp_path / "inclusion.vtu").cell_data["young"][0]
    assert np.median(young[inclusion.INSIDE]) > 2e4
    close(np.median(young[~inclusion.INSIDE]), 1e4, 0.03)
    close(inclusion.CENTRES[young > 2e4].mean(axis=0), inclusion.LUMP, 0, 0.005)


def test_bunny_on_a_given_mesh(tmp_path, capsys):
    mesh = bunny.bunny(cell=0.12)
    meshio.write(tmp_path / "mine.vtu", meshio.Mesh(mesh.points, [("tetra", mesh.tets)]))
    bunny.main(tmp_path, tmp_path / "mine.vtu", frames=45, rounds=2)
    first, last = map(float, re.findall(r"-\d+", capsys.readouterr().out))
    assert last < first
    assert {"bunny.png", "bunny.gif", "bunny.pvd"} < {path.name for path in tmp_path.iterdir()}


def test_throw():
    assert throw.miss(np.array([1.9564, 0.7789])) < 1e-7 < 0.9 < throw.miss(throw.GUESS)


def test_stretch():
    result = rd.fit(stretch.model, stretch.readings(), sigma=stretch.NOISE)
    assert result.success
    for name, truth in stretch.TRUE.items():
        assert abs(result.params[name] - truth) < 3 * result.stderr[name] < 0.015 * truth


def test_plate(tmp_path, capsys):
    plate.main(tmp_path)
    right, wrong = capsys.readouterr().out.split("order 1")
    for name, truth in {"E": 7e4, "nu": 0.33}.items():
        value, error = map(float, re.search(rf"^{name} +(\S+) +(\S+)", right, re.M).groups())
        assert abs(value - truth) < 3 * error < 0.005 * truth
    assert "Warning" not in right
    assert "follow a pattern" in wrong
    assert (tmp_path / "plate.png").stat().st_size > 10_000
