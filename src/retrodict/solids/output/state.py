"""The result of `equilibrium`."""

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ...energy.statics import Equilibrium
from ...trace.array import asarray, has_traced
from ...trace.tape import active
from ..scene import Scene
from .paraview import Where, write_state

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from mpl_toolkits.mplot3d import Axes3D


class State:
    """Bodies at rest under their loads. Their vertices are stacked in order.

    A state that is kept after a derivative or `rd.jit` has returned gives plain arrays.
    """

    def __init__(self, scene: Scene, found: Equilibrium) -> None:
        self.bodies, self.obstacles, self.gravity = scene.bodies, scene.obstacles, scene.gravity
        self.stats = found.stats  # Solves for derivatives are counted when they happen.
        self._found = found

    @property
    def x(self) -> Any:
        """The positions, shaped (n, 3)."""
        return asarray(self._found.x)

    @property
    def reactions(self) -> Any:
        """The forces of the supports on the bodies, shaped (n, 3); zero where nothing is fixed."""
        return asarray(self._found.reactions)

    @property
    def stable(self) -> Any:
        """Whether every small motion is resisted."""
        stable = self._found.stable
        return stable if has_traced(stable) and active() else bool(stable)

    def __repr__(self) -> str:
        return f"<State of {len(self.x)} vertices, stable={self.stable}, {self.stats}>"

    def plot(
        self,
        path: Where | None = None,
        *,
        color: ArrayLike | None = None,
        label: str | None = None,
        axes: "Axes3D | None" = None,
    ) -> "Figure":
        """Draw the deformed surface, with the outline of the rest shape.

        Args:
            path: Where to save the figure, in the format that its suffix names. Without one, the
                figure belongs to pyplot, so that `plt.show()` shows it.
            color: A value for each vertex or each tetrahedron; by default, the distance moved.
            label: For the colour bar.
            axes: Three-dimensional axes to draw in, in place of a new figure.
        """
        from .plot import Picture

        picture = Picture(self.bodies, self.obstacles, self.gravity, self.x[None], color, label)
        return picture.state(path, axes)

    def write(self, path: Where) -> None:
        """Write the deformed mesh for ParaView, as a .vtu file.

        Vertices carry `displacement` and `reactions`. Tetrahedra carry `young`, `poisson`,
        `density`, `body`, the Cauchy `stress` and `von_mises`.
        """
        write_state(path, self.bodies, self.x, self.reactions)
