"""The result of `equilibrium`."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..energy.newton import Stats
from .solid import Solid

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class State:
    """Bodies at rest under their loads. Their vertices are stacked in order."""

    x: Any = field(repr=False)  # The positions, (n, 3).
    reactions: Any = field(repr=False)  # The supports' forces on the bodies; zero where free.
    stable: Any  # Whether the stiffness is positive definite.
    stats: Stats  # The work done. Solves for derivatives are counted when they happen.
    bodies: tuple[Solid, ...] = field(repr=False)

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        color: Any = None,
        label: str | None = None,
        axes: Any = None,
    ) -> "Figure":
        """Draw the deformed surface, with the outline of the rest shape.

        Args:
            path: Where to save the figure, in the format that its suffix names. Without one, the
                figure belongs to pyplot, so that `plt.show()` shows it.
            color: A value for each vertex or each tetrahedron; by default, the distance moved.
            label: For the colour bar.
            axes: Three-dimensional axes to draw in, in place of a new figure.
        """
        from .plot import plot_surface

        return plot_surface(self.bodies, self.x, path, color, label, axes)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the deformed mesh for ParaView, as a .vtu file.

        Vertices carry `displacement` and `reactions`. Tetrahedra carry `young`, `poisson`,
        `density`, `body`, the Cauchy `stress` and `von_mises`.
        """
        from .writing import write_state

        write_state(path, self.bodies, self.x, self.reactions)
