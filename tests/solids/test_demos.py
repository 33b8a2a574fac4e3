"""What the worked examples recover."""

import meshio
import numpy as np
from support import close

import retrodict as rd
from retrodict.demos import beam, inclusion, stretch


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


def test_stretch():
    result = rd.fit(stretch.model, stretch.readings(), sigma=stretch.NOISE)
    assert result.success
    for name, truth in {"E": 1.5, "nu": 0.42}.items():
        assert abs(result.params[name] - truth) < 2 * result.stderr[name] < 0.01 * truth
