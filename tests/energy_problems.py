"""Element energies and small meshes for the tests of the energy layer."""

import numpy as np

import retrodict as rd


def spring(x, stiffness, length):
    return stiffness / 2 * (np.linalg.norm(x[1] - x[0]) - length) ** 2


def pull(x, force):
    return -force @ x


def neo_hookean(x, X, young, poisson):
    mu = young / (2 * (1 + poisson))
    lam = young * poisson / ((1 + poisson) * (1 - 2 * poisson))
    edges = (X[1:] - X[0]).T
    F = (x[1:] - x[0]).T @ np.linalg.inv(edges)
    log_J = np.log(np.linalg.det(F))
    psi = mu / 2 * (np.sum(F * F) - 3) - mu * log_J + lam / 2 * log_J**2
    return np.linalg.det(edges) / 6 * psi


def weight(x, X, density):
    return density * np.linalg.det(X[1:] - X[0]) / 24 * 9.81 * x[:, 2].sum()


def path(count):
    return rd.Connectivity(np.column_stack([np.arange(count), np.arange(1, count + 1)]))


def block(cells=(3, 2, 2), noise=0.0, young=1e6):
    """The position, the moduli and the elastic energy of a box that is moved at random."""
    mesh = rd.Mesh.box(0.1 * np.array(cells), cells)
    moved = mesh.points + noise * np.random.default_rng(0).standard_normal(mesh.points.shape)
    position, rest, tets = rd.Field(moved), rd.Field(mesh.points), rd.Connectivity(mesh.tets)
    moduli = rd.Field(np.full(len(mesh.tets), young))
    elastic = rd.Energy(neo_hookean, position[tets], rest[tets], moduli, 0.3, project="abs")
    return position, moduli, elastic


def beam(young=1e6, density=1000.0, poisson=0.3, cells=(10, 2, 1), size=(1.0, 0.2, 0.1), rest=None):
    """The position, total energy and clamped vertices of a cantilever under its own weight."""
    mesh = rd.Mesh.box(size, cells)
    points = mesh.points if rest is None else rest
    position, rest, tets = rd.Field(points), rd.Field(points), rd.Connectivity(mesh.tets)
    moduli = rd.Field(young * np.ones(len(mesh.tets)))
    elastic = rd.Energy(neo_hookean, position[tets], rest[tets], moduli, poisson, project="abs")
    total = elastic + rd.Energy(weight, position[tets], rest[tets], density)
    return position, total, np.flatnonzero(mesh.points[:, 0] == 0)
