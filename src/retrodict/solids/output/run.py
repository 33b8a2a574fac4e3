"""The result of `simulate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ...energy.assembly.vectors import Mask
from ...energy.dynamics import Motion
from ...energy.newton.multistep import Multistep
from ...energy.newton.time_stepping import RunArrays
from ...errors import DataError
from ...trace.array import asarray
from ...trace.tape import suspended
from ..checks import present
from ..scene import Scene
from .paraview import Where, write_run
from .solution import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .plot import Picture


class Run(Solution):
    """Bodies in motion. Their vertices are stacked in order, and frame 0 is the start.

    A run that is kept after a derivative or `rd.jit` has returned gives plain arrays.
    """

    def __init__(
        self,
        scene: Scene,
        dt: float,
        fixed: Mask,
        method: Multistep,
        given: RunArrays,
        motion: Motion,
    ) -> None:
        self._start, self._steps = given.start, motion.x.reshape(-1, *fixed.shape)
        super().__init__(scene, np.concatenate([self._start[-1:], self._steps[method.ends[0] :]]))
        self.stats = motion.stats  # Solves for derivatives are counted when they happen.
        self._dt, self._method, self._shares = dt, method, given.shares
        self._reactions = motion.reactions[method.ends]
        self._columns = np.where(fixed, fixed.cumsum().reshape(fixed.shape), 0)

    @property
    def t(self) -> Any:
        """The time of each frame."""
        return asarray(self._dt) * np.arange(len(self._unknown))

    @property
    def v(self) -> Any:
        """The velocities, shaped like `x`. With method="euler", each is the mean over its step."""
        u, centres = np.concatenate([asarray(self._start), asarray(self._steps)]), None
        if len(self._shares):
            weighted = asarray(self._shares) * u
            centres = np.stack([weighted[:, p.rows].sum(axis=1) for p in self._scene.placed], 1)
        return self._method.velocities(self._on_vertices(u), centres) / asarray(self._dt)

    @property
    def reactions(self) -> Any:
        """The forces of the supports on the bodies in each frame, shaped like `x`.

        They are zero where nothing is fixed, and in frame 0.
        """
        padded = np.pad(asarray(self._reactions), ((1, 0), (1, 0)))
        return self._shared_reactions(padded[:, self._columns])

    def __repr__(self) -> str:
        frames, vertices = len(self._unknown) - 1, sum(b.space.vertices for b in self.bodies)
        return f"<Run of {frames} frames and {vertices} vertices, {self.stats}>"

    def _picture(self, color: ArrayLike | None, label: str | None) -> "Picture":
        from .plot import Picture

        return Picture(self._scene, self._unknown, color, label)

    def plot(
        self,
        path: Where | None = None,
        *,
        frames: Sequence[int] | None = None,
        color: ArrayLike | None = None,
        label: str | None = None,
        axes: "Axes | None" = None,
    ) -> "Figure":
        """Draw the surface in some frames, and the path of each body's centre.

        Args:
            path: Where to save the figure, in the format that its suffix names. Without one, the
                figure belongs to pyplot, so that `plt.show()` shows it.
            frames: By default, the first and the last.
            color: A value for each vertex or each cell; by default, the distance moved.
            label: For the colour bar.
            axes: To draw in, in place of a new figure. They have the mesh's dimensions.
        """
        chosen, count = np.ravel((0, -1) if frames is None else frames), len(self._unknown)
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
        with suspended():
            return write_run(path, self._scene, self.t, asarray(self._unknown), self._point_data())
