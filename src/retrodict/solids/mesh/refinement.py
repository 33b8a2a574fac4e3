"""Nodes between a mesh's vertices: for a higher order (p-refinement), or for smaller cells (h).

The vertices keep their numbers, and new nodes follow them. A *prolongation* is the sparse matrix
that interpolates from the vertices to all nodes.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...graph.graph import Floats, Indices
from ..elements.element import Element
from .topology import labels


class Refinement(NamedTuple):
    """New cells on a mesh's vertices and on further nodes."""

    cells: Indices
    prolongation: sparse.csr_array


def elevated(cells: Indices, element: Element, target: Element, count: int) -> Refinement:
    """The same cells as `target` elements, in a mesh of `count` vertices."""
    completed = _completed(cells, element, target, count)
    return Refinement(completed, _prolongation(cells, element, completed, target.nodes, count))


def straightened(cells: Indices, element: Element, count: int) -> sparse.csr_array:
    """The matrix that puts in place of each vertex's value what its cell's corners give there."""
    linear = element.of_order(1)
    nodes, first = np.unique(cells, return_index=True)
    weights = linear.basis(element.nodes)[first % cells.shape[1]]
    corners = cells[first // cells.shape[1], : len(linear.nodes)]
    places = nodes.repeat(corners.shape[1]), corners.ravel()
    unused = np.bincount(nodes, minlength=count) == 0
    return sparse.csr_array((weights.ravel(), places), (count, count)) + sparse.diags_array(
        1.0 * unused
    )


def subdivided(cells: Indices, element: Element, count: int) -> Refinement:
    """Each cell as 2ᵈ cells of its own kind, which follow each other and keep its curvature."""
    linear, quadratic = element.of_order(1), element.of_order(2)
    children = np.array(element.shape.children)
    nodes = _completed(cells, element, quadratic, count)
    corners = nodes[:, children].reshape(-1, children.shape[1])
    finer = _completed(corners, linear, element, max(count, nodes.max() + 1))
    places = np.concatenate(linear.basis(element.nodes) @ quadratic.nodes[children])
    by_parent = finer.reshape(len(cells), -1)
    return Refinement(finer, _prolongation(cells, element, by_parent, places, count))


def _completed(cells: Indices, element: Element, target: Element, count: int) -> Indices:
    """With the further nodes of `target`, numbered from `count`. Their corners identify them."""
    corners = len(element.shape.corners)
    between = element.shape.between[len(element.nodes) - corners : len(target.nodes) - corners]
    columns = [cells]
    for size in sorted({len(ends) for ends in between}):
        ends = cells[:, [ends for ends in between if len(ends) == size]]
        keys, numbers = np.unique(labels(ends.reshape(-1, size)), return_inverse=True)
        columns.append(count + numbers.reshape(len(cells), -1))
        count += len(keys)
    return np.hstack(columns)


def _prolongation(
    cells: Indices, element: Element, nodes: Indices, places: Floats, count: int
) -> sparse.csr_array:
    """For the `nodes` of each cell, which lie at these `places` of the reference cell."""
    numbers, first = np.unique(nodes, return_index=True)
    owner, place = divmod(first[numbers >= count], nodes.shape[1])
    weights = element.basis(places)[place]
    row, column = np.nonzero(weights)
    entries = weights[row, column], (row, cells[owner[row], column])
    added = sparse.csr_array(entries, (len(owner), count))
    return sparse.vstack([sparse.eye_array(count), added], format="csr")
