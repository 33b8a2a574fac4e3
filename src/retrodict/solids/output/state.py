"""The result of `equilibrium`."""

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ...energy.statics import Equilibrium
from ...trace.array import asarray, has_traced
from ...trace.tape import active, suspended
from ..scene import Scene
from .paraview import Where, write_state
from .solution import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class State(Solution):
    """Bodies at rest under their loads. Their vertices are stacked in order.

    A state that is kept after a derivative or `rd.jit` has returned gives plain arrays.
    """

    def __init__(self, scene: Scene, found: Equilibrium) -> None:
        super().__init__(scene, found.x)
        self.stats = found.stats  # Solves for derivatives are counted when they happen.
        self._found = found

    @property
    def reactions(self) -> Any:
        """The supports' forces on the bodies, shaped like `u`; zero where nothing is fixed."""
        return self._shared_reactions(asarray(self._found.reactions))

    @property
    def plastic_strain(self) -> Any:
        """The equivalent plastic strain at the vertices, accumulated over all loads so far."""
        return self._field("plastic_strain")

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
        axes: "Axes | None" = None,
    ) -> "Figure":
        """Draw the deformed surface, with the outline of the rest shape.

        Args:
            path: Where to save the figure, in the format that its suffix names. Without one, the
                figure belongs to pyplot, so that `plt.show()` shows it.
            color: A value for each vertex or each cell; by default, the distance moved.
            label: For the colour bar.
            axes: To draw in, in place of a new figure. They have the mesh's dimensions.
        """
        from .plot import Picture

        return Picture(self._scene, self._unknown[None], color, label).state(path, axes)

    def write(self, path: Where) -> None:
        """Write the deformed mesh for ParaView, as a .vtu file.

        Vertices carry `displacement`, `reactions`, `strain`, `stress` and `von_mises`, and any
        `plastic_strain`. Cells carry `young`, `poisson`, `density`, `body`, and their mean `stress`
        with its `von_mises`.
        """
        with suspended():
            data = self._point_data()
            if any(body.continuum.material.flows for body in self.bodies):
                data["plastic_strain"] = self.plastic_strain
            write_state(path, self._scene, asarray(self._unknown), data)
