"""Intersection tests for the start, which IPC needs to be free of touching and overlap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...errors import DataError
from ...graph.graph import Floats, Indices
from ..checks import some
from .bvh import BVH

_TOUCHING = 1e-12  # Of the largest coordinate: a gap that is rounding.
_CURE = "Contact needs a gap at the start: move them apart, by at least the contact `distance`."


class CollisionMesh(NamedTuple):
    """A body or an obstacle."""

    name: str
    rows: Indices  # For each of its nodes, the row among the positions of all.
    vertices: int  # How many of those are its mesh's vertices, which come first.
    triangles: Indices  # Of rows.
    solid: bool  # Whether it fills what its triangles enclose.
    static: bool  # Whether nothing moves it. Two such parts pass through each other.


def check_start(
    parts: Sequence[CollisionMesh], bvh: BVH | None, x: Floats, exposed: Indices, heights: Floats
) -> None:
    """`heights` are those of the `exposed` vertices above each plane."""
    rounding = _TOUCHING * np.abs(x).max()
    for plane, column in enumerate(heights.T):
        if len(below := exposed[column <= rounding]):
            where = "behind" if column.min() < -rounding else "on"
            which = "the plane" if heights.shape[1] == 1 else f"plane {plane}"
            named = _named(parts, below)
            raise DataError(
                f"At the start, {named} {'lie' if named.startswith('vertices') else 'lies'} "
                f"{where} {which}; the least height is {column.min():.3g}. {_CURE} The normal "
                "points to the side that is free."
            )
    if bvh is None:
        return
    candidates = bvh.near(x, rounding)
    if len(bvh.classified(x, candidates, rounding)):
        pair = next(p for p in candidates if len(bvh.classified(x, p[None], rounding)))
        first, second = np.split(pair[:4], [1 + pair[4]])
        kinds = ("the edge between ",) * 2 if pair[4] else ("", "the triangle of ")
        raise DataError(
            f"At the start, {kinds[0]}{_named(parts, first)} touches "
            f"{kinds[1]}{_named(parts, second)}. {_CURE}"
        )
    if len(found := bvh.crossings(x)):
        raise DataError(
            f"The start intersects in {len(found)} places: the edge between "
            f"{_named(parts, found[0, :2])} passes through the triangle of "
            f"{_named(parts, found[0, 2:])}. {_CURE}"
        )
    _check_enclosures(parts, bvh, x)


def _part_of(parts: Sequence[CollisionMesh], row: int) -> CollisionMesh:
    return next(part for part in parts if row in part.rows)


def _named(parts: Sequence[CollisionMesh], rows: np.ndarray) -> str:
    """Those that are in the same part as the first, by their numbers within it."""
    part = _part_of(parts, rows[0])
    own = np.flatnonzero(np.isin(part.rows, rows))
    vertices = own[own < part.vertices]
    return (
        f"{some('vertex', vertices) if len(vertices) else 'a node between vertices'} of {part.name}"
    )


def _check_enclosures(parts: Sequence[CollisionMesh], bvh: BVH, x: Floats) -> None:
    """No surfaces cross, so one vertex of each sheet tells where all of it lies."""
    corners = bvh.triangles
    links = np.ones(2 * len(corners)), (corners[:, :2].ravel(), corners[:, 1:].ravel())
    sheets = connected_components(coo_array(links, (len(x), len(x))), directed=False)[1]
    rows = np.concatenate([part.rows for part in parts])  # Vertices come before other nodes.
    rows = rows[np.isin(rows, bvh.vertices)]
    probes = rows[np.unique(sheets[rows], return_index=True)[1]]
    for part in (part for part in parts if part.solid):
        shell = x[part.triangles]
        boxed = (x[probes] > shell.min(axis=(0, 1))) & (x[probes] < shell.max(axis=(0, 1)))
        for vertex in probes[boxed.all(axis=1)]:
            other = _part_of(parts, vertex)
            if other is part or (other.static and part.static):
                continue
            if abs(_winding_number(shell - x[vertex])) > 0.5:
                raise DataError(
                    f"At the start, {_named(parts, vertex[None])} lies inside {part.name}. {_CURE}"
                )


def _winding_number(triangles: Floats) -> float:
    """About the origin, by the triangles' solid angles (Van Oosterom & Strackee 1983)."""
    a, b, c = (triangles / np.linalg.norm(triangles, axis=2, keepdims=True)).swapaxes(0, 1)
    volumes, cosines = np.sum(a * np.cross(b, c), axis=1), np.sum(a * b + b * c + c * a, axis=1)
    return float(np.arctan2(volumes, 1 + cosines).sum() / (2 * np.pi))
