"""Natural frequencies and mode shapes, against converged values, closed forms and differences."""

import numpy as np
import pytest
from support import both_modes, close, differences

import retrodict as rd

# Of the clamped bar, from scikit-fem on 22 × 6 × 6 bricks of 27 nodes.
CONVERGED = np.array([832.7, 832.7, 4994, 4994, 7378, 12967])


def bar(
    count=6, E=210e3, nu=0.3, rho=7.85e-9, depth=10.0, cells=(4, 1, 1), kind="tetra", **options
):
    mesh = rd.Mesh.box((100, 10, depth), cells, kind)
    return rd.modes(rd.Solid(mesh, E, nu, rho, **{"fixed": "xmin"} | options), count)


@pytest.mark.parametrize(("kind", "cells"), [("hexahedron", (20, 2, 2)), ("tetra", (24, 3, 3))])
def test_a_clamped_bar(kind, cells):
    close(bar(kind=kind, cells=cells).frequencies, CONVERGED, 1e-2)


@both_modes
def test_derivatives_at_repeated_frequencies(mode):
    def frequencies(p, count=6):
        given = 210e3 * p[0], p[1], 7.85e-9 * p[2], 10 * p[3]
        return bar(count, *given, (12, 2, 2), "hexahedron").frequencies

    p = np.array([1, 0.3, 1, 1])
    f, slopes = frequencies(p), rd.jacobian(frequencies, mode=mode)(p)
    close(slopes[:, [0, 2]], np.outer(f, [0.5, -0.5]), 1e-8)
    close(slopes[4, 1], -2830, 0.02)
    # A deeper bar stiffens one mode of each pair. Both get the mean, even if only one is asked for.
    close(slopes[:, 3], differences(lambda d: frequencies([1, 0.3, 1, d]), 1.0, 1e-5), 1e-4, 0.1)
    close(rd.jacobian(frequencies, mode=mode)(p, 1)[0], slopes[0], 1e-6)


@pytest.mark.parametrize("nu", [0.3, 0.4999])
def test_a_free_body_has_six_modes_at_zero(nu):
    def frequencies(E):
        return bar(8, E, nu, cells=(8, 1, 1), kind="hexahedron", fixed=None).frequencies

    f, slopes = rd.jvp(frequencies, (210e3,), (210e3,))
    assert not f[:6].any()
    close(f[6:], 5135, 5e-3)
    close(slopes, f / 2, 1e-6)


def test_each_of_several_bodies_has_its_modes():
    body = rd.Solid(rd.Mesh.box((3, 1, 1), (3, 1, 1), "hexahedron"), 1, 0.3, 1)
    one, three = rd.modes(body, 8), rd.modes([body] * 3, 24)
    close(three.frequencies, one.frequencies.repeat(3), 1e-8)
    assert three.shapes.shape == (24, 48, 3)


def test_a_plane_body():
    sheet = rd.Solid(rd.Mesh.box((100, 10), (20, 2), "quad"), 210e3, 0.3, 7.85e-9, plane="stress")
    close(rd.modes(sheet, 4).frequencies, [0, 0, 0, 5139], 1e-3)


def test_a_very_slender_beam():
    beam = rd.Solid(rd.Mesh.box((2000, 1, 1), (40, 1, 1), "hexahedron"), 12, 0, 1, fixed="xmin")
    close(2 * np.pi * 2000**2 * rd.modes(beam, 2).frequencies, 3.5160, 1e-3)


def test_a_shape_has_unit_mass():
    found = bar(6, nu=0, cells=(8, 1, 1), kind="hexahedron")
    x = found.bodies[0].mesh.points[:, 0]
    exact = np.outer(np.sin(np.pi * x / 200), (1, 0, 0)) * np.sqrt(2 / (7.85e-9 * 1e4))
    close(np.abs(found.shapes[5]), exact, 1e-4, 1e-6)


@both_modes
@pytest.mark.parametrize(
    ("nu", "fixed"), [(0.3, None), pytest.param(0.47, "xmin", marks=pytest.mark.slow)]
)
def test_derivatives_of_shapes(mode, nu, fixed):
    def loss(p):
        graded = np.linspace(1, 2, 24)
        shapes = bar(
            8, 2e5 * graded ** p[0], nu, 1e-8 * graded ** p[1], 14 * p[2], fixed=fixed
        ).shapes
        rigid = np.sum((shapes[:6, -1, 1] + shapes[:6, 7, 2]) ** 2)  # The same for any basis.
        return rigid / 100 + np.sum(shapes[6:] * np.sin(np.arange(120)).reshape(2, 20, 3))

    close(rd.grad(loss, mode=mode)(np.ones(3)), differences(loss, np.ones(3), 1e-4), 1e-4, 1e-3)


def test_replays_and_kept_results():
    replayed, kept = rd.jit(lambda rho: bar(1, rho=rho).shapes), []
    close(replayed(1.0), 2 * replayed(4.0), 1e-6, 1e-12)
    rd.grad(lambda rho: kept.append(bar(1, rho=rho)) or kept[0].frequencies[0])(1.0)
    close(kept[0].shapes, replayed(1.0), 1e-6, 1e-12)


def test_all_modes_and_refusals():
    assert np.all(np.diff(bar(12, cells=1, order=1).frequencies) > 0)
    with pytest.raises(rd.DataError, match="only 12 modes"):
        bar(13, cells=1, order=1)
    with pytest.raises(rd.DataError, match="`count` must be a whole number"):
        bar(0)
    with pytest.raises(rd.DataError, match="`density` of the body is 0"):
        bar(rho=0)
    with pytest.raises(rd.TraceError, match="first derivatives only"):
        rd.hessian(lambda E: bar(1, E).frequencies[0])(1.0)


def test_a_body_on_springs():
    def lowest(k):
        cube = rd.Solid(rd.Mesh.box(1, 1, "hexahedron"), 1e7, 0.3, 2)
        return rd.modes(
            cube, 3, energy=lambda u: rd.Energy(lambda u: k / 2 * (u @ u), u)
        ).frequencies

    f, slopes = rd.jvp(lowest, (1.0,), (1.0,))
    close(f, 1 / np.pi, 1e-5)
    close(slopes, f / 2, 1e-5)
