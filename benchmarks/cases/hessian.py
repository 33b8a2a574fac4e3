"""One assembled Neo-Hookean Hessian for 100,800 tetrahedra, against JAX and FElupe."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import sparse

from ..race import ROUNDS, Contender, Ladder, race
from ..report import Table

MU, LAM = 4e5, 6e5
REQUIRED = 1e-12


@cache
def deformed_box() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rest positions, tetrahedra, and positions that are a few percent of a cell away."""
    import retrodict as rd

    mesh = rd.Mesh.box((2.1, 1.0, 1.0), (42, 20, 20))
    noise = np.random.default_rng(0).standard_normal(mesh.points.shape)
    return np.array(mesh.points), np.array(mesh.tets), mesh.points + 2e-3 * noise


def shape_gradients() -> tuple[np.ndarray, np.ndarray]:
    """G with F = xᵀG, and the volume, for each tetrahedron."""
    rest, tets, _ = deformed_box()
    edges = (rest[tets[:, 1:]] - rest[tets[:, :1]]).swapaxes(1, 2)
    inverse = np.linalg.inv(edges)
    return np.hstack([-inverse.sum(1, keepdims=True), inverse]), np.linalg.det(edges) / 6


@cache
def reference() -> tuple[np.ndarray, np.ndarray]:
    """A vector v and Hv, by a complex step in the closed form P = μF + (λ ln J − μ)F⁻ᵀ."""
    _, tets, x = deformed_box()
    v, step = np.random.default_rng(1).standard_normal(x.shape), 1e-30
    G, volume = shape_gradients()
    F = (x + 1j * step * v)[tets].swapaxes(1, 2) @ G
    log_J = np.log(np.linalg.det(F))[:, None, None]
    P = MU * F + (LAM * log_J - MU) * np.linalg.inv(F).swapaxes(1, 2)
    product = np.zeros(x.shape)
    np.add.at(product, tets, volume[:, None, None] * (G @ P.swapaxes(1, 2)).imag / step)
    return v.ravel(), product.ravel()


def error(matrix) -> float:
    v, exact = reference()
    return float(np.abs(matrix @ v - exact).max() / np.abs(exact).max())


def neo_hookean(x, G, volume):
    F = x.T @ G
    log_J = np.log(np.linalg.det(F))
    return volume * (MU / 2 * (np.sum(F * F) - 3) - MU * log_J + LAM / 2 * log_J**2)


def retrodict_ladders() -> Iterator[Ladder]:
    import retrodict as rd

    _, tets, x = deformed_box()
    position = rd.Field(x)
    elastic = rd.Energy(
        neo_hookean, position[rd.Connectivity(tets)], *map(rd.Field, shape_gradients())
    )

    def assemble():
        position.value = x
        return elastic.hessian(position)

    yield [("`Energy.hessian`", assemble)]


def jax_ladders() -> Iterator[Ladder]:
    """The pattern is found beforehand, so that assembly is one scatter inside the jitted call."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    _, tets, x = deformed_box()
    keys = tets[:, :, None].astype(np.int64) * len(x) + tets[:, None, :]
    blocks, places = np.unique(keys.ravel(), return_inverse=True)
    starts = np.searchsorted(blocks, np.arange(len(x) + 1) * len(x)).astype(np.int32)
    columns = (blocks % len(x)).astype(np.int32)
    constants = [jnp.asarray(array) for array in (tets, places, *shape_gradients())]

    def psi(F):
        log_J = jnp.log(F[0] @ jnp.cross(F[1], F[2]))
        return MU / 2 * (jnp.sum(F * F) - 3) - MU * log_J + LAM / 2 * log_J**2

    def by_positions(x, G, volume):
        return jax.hessian(lambda x: volume * psi(x.T @ G))(x).transpose(0, 2, 1, 3)

    def by_strain(x, G, volume):
        return volume * jnp.einsum("iJkL,aJ,bL->abik", jax.hessian(psi)(x.T @ G), G, G)

    def assembler(element):
        @jax.jit
        def entries(x, tets, places, G, volume):
            each = jax.vmap(element)(x[tets], G, volume)
            return jax.ops.segment_sum(each.reshape(-1, 3, 3), places, len(blocks))

        return lambda: sparse.bsr_array((np.asarray(entries(x, *constants)), columns, starts))

    yield [("`vmap(hessian)` in x, `segment_sum`", assembler(by_positions))]
    yield [("`vmap(hessian)` in F, `segment_sum`", assembler(by_strain))]


def felupe_ladders() -> Iterator[Ladder]:
    """With its hand-written tangent for this material, which is faster than its automatic ones."""
    import felupe as fem

    rest, tets, x = deformed_box()
    region = fem.RegionTetra(fem.Mesh(rest, tets, "tetra"))
    field = fem.FieldContainer([fem.Field(region, dim=3, values=x - rest)])
    solid = fem.SolidBody(fem.NeoHookeCompressible(mu=MU, lmbda=LAM), field)
    yield [("`assemble.matrix`", lambda: solid.assemble.matrix(field))]
    yield [("`assemble.matrix`, parallel", lambda: solid.assemble.matrix(field, parallel=True))]


def run() -> Iterator[Table]:
    contenders = [
        Contender("Retrodict", retrodict_ladders),
        Contender("JAX", jax_ladders, target=10),
        Contender("FElupe", felupe_ladders, target=4),
    ]
    caption = (
        "From positions to a SciPy sparse matrix, for 100,800 Neo-Hookean tetrahedra and 56,889 "
        "unknowns. Each library has its shape gradients beforehand. The error is that of a "
        f"product with a random vector. Best of {ROUNDS} interleaved rounds."
    )
    yield Table("Hessian with assembly", caption, race(contenders, error, REQUIRED))
