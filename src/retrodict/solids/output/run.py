"""The result of `simulate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ...energy.assembly.vectors import Mask
from ...energy.dynamics import Motion
from ...errors import DataError
from ...trace.array import asarray
from ..checks import present
from ..scene import Scene
from .paraview import Where, write_run

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from mpl_toolkits.mplot3d import Axes3D

    from .plot import Picture


class Run:
    """Bodies in motion. Their vertices are stacked in order, and frame 0 is the start.

    A run that is kept after a derivative or `rd.jit` has returned gives plain arrays.
    """

    def __init__(self, scene: Scene, dt: float, fixed: Mask, motion: Motion) -> None:
        self.bodies, self.obstacles, self.gravity = scene.bodies, scene.obstacles, scene.gravity
        self.stats = motion.stats  # Solves for derivatives are counted when they happen.
        x = np.concatenate([scene.start[None], motion.x.reshape(-1, *fixed.shape)])
        self._x, self._dt, self._reactions = x[:, scene.rows], dt, motion.reactions.copy()
        self._columns = np.where(fixed, fixed.cumsum().reshape(-1, 3), 0)[scene.rows]

    @property
    def t(self) -> Any:
        """The time of each frame."""
        return asarray(self._dt) * np.arange(len(self._x))

    @property
    def x(self) -> Any:
        """The positions, shaped (frames + 1, n, 3)."""
        return asarray(self._x)

    @property
    def reactions(self) -> Any:
        """The forces of the supports on the bodies over the step to each frame, shaped like `x`.

        They are zero where nothing is fixed, and in frame 0.
        """
        return np.pad(asarray(self._reactions), ((1, 0), (1, 0)))[:, self._columns]

    def __repr__(self) -> str:
        return f"<Run of {len(self._x) - 1} frames and {len(self._columns)} vertices, {self.stats}>"

    def _picture(self, color: ArrayLike | None, label: str | None) -> "Picture":
        from .plot import Picture

        return Picture(self.bodies, self.obstacles, self.gravity, self.x, color, label)

    def plot(
        self,
        path: Where | None = None,
        *,
        frames: Sequence[int] | None = None,
        color: ArrayLike | None = None,
        label: str | None = None,
        axes: "Axes3D | None" = None,
    ) -> "Figure":
        """Draw the surface in some frames, and the path of each body's centre.

        Args:
            path: Where to save the figure, in the format that its suffix names. Without one, the
                figure belongs to pyplot, so that `plt.show()` shows it.
            frames: By default, the first and the last.
            color: A value for each vertex or each tetrahedron; by default, the distance moved.
            label: For the colour bar.
            axes: Three-dimensional axes to draw in, in place of a new figure.
        """
        chosen, count = np.ravel((0, -1) if frames is None else frames), len(self._x)
        if chosen.dtype.kind != "i" or not ((-count <= chosen) & (chosen < count)).all():
            raise DataError(f"`frames` must be whole numbers below {count}, not {frames!r:.60}.")
        return self._picture(color, label).motion(path, axes, list(chosen))

    def animate(
        self, path: Where, *, color: ArrayLike | None = None, label: str | None = None
    ) -> None:
        """Save up to 100 frames as a .gif, .webp or .png file, coloured as in `plot`."""
        self._picture(color, label).animate(path, present(self.t))

    def write(self, path: Where) -> Path:
        """Write NAME.pvd for ParaView, and return its path. The frames go in NAME_frames.

        Each frame holds what `State.write` gives.
        """
        return write_run(path, self.bodies, self.t, present(self.x), present(self.reactions))
