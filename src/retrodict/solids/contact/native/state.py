"""What Python hands to the collision loops."""

from __future__ import annotations

from ....kernels.kernel import Doubles, ShortIntegers, Structure, structure

# The tasks: to find candidate pairs; to find edges that cross triangles; to keep and order the
# candidates that are within reach; and to bound a step by CCD.
GATHER, CROSS, CLASSIFY, BOUND = range(4)
PAIR = 5  # Numbers: four vertices, and then 0 for a vertex and a triangle, or 1 for two edges.
APART = -1  # The group of triangles that may touch one another.


@structure
class CollisionQuery(Structure):
    """One query of the BVH, a complete binary tree in which node i has 2i and 2i + 1."""

    function: int
    task: int
    x: Doubles
    step: Doubles
    reach: float  # Pairs that never come this close are of no interest.

    leaves: int
    triangles: ShortIntegers  # For each leaf. An empty one has −1.
    owned: ShortIntegers  # Bits for the 3 vertices and 3 edges that no other triangle answers for.
    groups: ShortIntegers  # For each node. Triangles of one group do not touch.
    boxes: Doubles
    stack: ShortIntegers
    visits: int  # How many more pairs of nodes may be compared.

    candidates: ShortIntegers
    candidate_count: int

    results: ShortIntegers  # Pairs. Those that are classified end in 3 × edges + dimension.
    capacity: int
    count: int  # Of results, whether or not they fit.
    bound: float  # A fraction of the step.
