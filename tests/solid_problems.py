"""Verification problems for solids, as functions of their parameters. Units are mm, N and MPa."""

import numpy as np

import retrodict as rd


def mapped(cells, cell_type, function):
    """A unit box under a map of its coordinates. Its sides keep their names."""
    box = rd.Mesh.box(1, cells, cell_type)
    return box.with_points(np.stack(function(*box.points.T), axis=1))


def ring(cells, cell_type):
    """A quarter, between the radii 1 and 2. Its bore is "xmin"."""
    return mapped(
        (cells, cells),
        cell_type,
        lambda r, t: (1 + r) * np.stack([np.cos(t * np.pi / 2), np.sin(t * np.pi / 2)]),
    )


def cantilever(cell_type, cells=(20, 2, 2), E=210e3, nu=0.3, depth=10.0, **options):
    """Clamped at one end, with 100 N across the other."""
    mesh = rd.Mesh.box((100, 10, depth), cells, cell_type)
    load = {"xmax": (0, 0, 10 / depth)}
    return rd.equilibrium(
        rd.Solid(mesh, E, nu, 0, "linear", fixed="xmin", traction=load, **options)
    )


def deflection(cell_type, cells=(20, 2, 2), E=210e3, nu=0.3, depth=10.0, **options):
    """The mean over the loaded end, by Gauss's rule."""
    gauss = 0.5 + np.array([-1, 1]) / 12**0.5
    points = [(100, 10 * y, depth * z) for y in gauss for z in gauss]
    return cantilever(cell_type, cells, E, nu, depth, **options).at(points)[:, 2].mean()


def cook(cell_type, plane, E, nu, force, cells=16):
    """Cook's membrane. The rise of the middle of its loaded edge, and of the top."""
    mesh = mapped((cells, cells), cell_type, lambda x, y: (48 * x, 44 * x + y * (44 - 28 * x)))
    load = {"xmax": (0, force / 16)}
    body = rd.Solid(mesh, E, nu, 0, "linear", plane=plane, fixed="xmin", traction=load)
    return rd.equilibrium(body).at([(48, 52), (48, 60)])[:, 1]


def thick_plate(cell_type, cells, E=210e3, p=1.0):
    """NAFEMS LE10, in metres. σ_yy at (2, 0, 0.6)."""

    def ellipses(r, t, z):
        return (
            (2 + 1.25 * r) * np.cos(t * np.pi / 2),
            (1 + 1.75 * r) * np.sin(t * np.pi / 2),
            0.6 * z,
        )

    mesh = mapped(cells, cell_type, ellipses)
    held, outer = np.zeros(mesh.points.shape, bool), mesh.groups["xmax"]
    held[mesh.groups["ymin"], 1] = held[mesh.groups["ymax"], 0] = held[outer, :2] = True
    held[outer, 2] = np.isclose(mesh.points[outer, 2], 0.3)
    state = rd.equilibrium(rd.Solid(mesh, E, 0.3, 0, "linear", fixed=held, pressure={"zmax": p}))
    return state.stress[np.linalg.norm(mesh.points - (2, 0, 0.6), axis=1).argmin(), 1, 1]


def cylinder(cell_type, nu, b=200.0, cells=(8, 16)):
    """A quarter of Lamé's cylinder in plane strain, or one layer of it in space."""

    def polar(r, t, *z):
        radius = 100 + (b - 100) * r
        return radius * np.cos(t * np.pi / 2), radius * np.sin(t * np.pi / 2), *[12 * h for h in z]

    rollers, options = {"ymin": "y", "ymax": "x"}, {"plane": "strain"}
    if cell_type.startswith(("tetra", "hexa")):
        cells, rollers, options = (*cells, 1), rollers | {"zmin": "z", "zmax": "z"}, {}
    mesh = mapped(cells, cell_type, polar)
    body = rd.Solid(mesh, 210e3, nu, 0, "linear", fixed=rollers, pressure={"xmin": 1}, **options)
    return rd.equilibrium(body)


def pad(cell_type, nu, cells=(8, 8, 4), d=-0.1, material="linear"):
    """A block 20 × 20 × 10 that is bonded to two plates, and pressed by −d."""
    mesh = rd.Mesh.box((20, 20, 10), cells, cell_type)
    moved = mesh.points * np.array([0, 0, d / 10])
    body = rd.Solid(mesh, 1, nu, 0, material, fixed=["zmin", "zmax"], displacement=moved)
    return rd.equilibrium(body)


def pad_stiffness(cell_type, nu, cells=(8, 8, 4), material="linear"):
    state = pad(cell_type, nu, cells, -1e-4, material)
    return state.reactions[state.bodies[0].mesh.groups["zmax"], 2].sum() / -1e-4


def sphere(cell_type, p=0.15, mu=1.0, outer=12.0, cells=3, material="neo-hookean"):
    """The stretch of the inside of a rubber sphere. An eighth of it is three boxes."""
    box = rd.Mesh.box(1, (cells, cells, 1), cell_type)
    a, b, r = box.points.T
    cube = np.column_stack([np.tan(a * np.pi / 4), np.tan(b * np.pi / 4), 1 + 0 * r])
    # The boxes are mirror images, so that their tetrahedra meet face to face.
    every = np.concatenate([cube, cube[:, [0, 2, 1]], cube[:, [2, 0, 1]]])
    keys = np.column_stack([every, np.tile(r, 3)]).round(9)
    _, first, number = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    number, rays = (
        number.reshape(3, -1),
        every[first] / np.linalg.norm(every[first], axis=1)[:, None],
    )
    points = rays * (10 + (outer - 10) * np.tile(r, 3)[first, None])
    faces = {"inside": np.vstack(number[:, box.faces["zmin"]])}
    mesh, nu = rd.Mesh(points, np.vstack(number[:, box.cells]), faces=faces), 0.4999
    body = rd.Solid(
        mesh, 2 * mu * (1 + nu), nu, 0, material, fixed=rays == 0, pressure={"inside": p}
    )
    return np.linalg.norm(rd.equilibrium(body).x[mesh.groups["inside"]], axis=1).mean() / 10


def hertz(depth=0.02, E=1000.0, gap=1e-5, **options):
    """The force that presses a hemisphere on a plane. A quarter is a box, graded to the tip."""
    across, up = (0, 0.13, 0.26, 0.39, 0.52, 1.1, 3, 10), (0, 0.2, 0.7, 2.5, 10)

    def ball(x, y, z):
        x, y, z = (
            np.interp(t, np.linspace(0, 1, len(layers)), layers)
            for t, layers in ((x, across), (y, across), (z, up))
        )
        p = np.stack([x, y, 10 - z])
        p *= p.max(axis=0) / np.maximum(np.linalg.norm(p, axis=0), 1e-300)
        return p[0], p[1], 10 - p[2]

    mesh, rollers = mapped((7, 7, 4), "tetra", ball), {"xmin": "x", "ymin": "y", "zmax": "z"}
    body = rd.Solid(mesh, E, 0.3, 0, "linear", fixed=rollers, displacement=(0, 0, -depth - gap))
    state = rd.equilibrium(body, obstacles=[rd.Plane((0, 0, -gap), (0, 0, 1))], **options)
    return -4 * state.reactions[:, 2].sum()
