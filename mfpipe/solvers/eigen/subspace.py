"""The subspace in which Lanczos's and Davidson's methods look for eigenvectors, by Rayleigh-Ritz projection."""

from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.solvers.eigen.vectors import Operator, Space, Vectors, outside
from mfpipe.store import Outputs


class Subspace:
    """An orthonormal basis V, its images A V, and the projected matrix Vᵀ A V.

    There is room for `size` columns, of which the first `used` are filled. Peak memory is two (n, size) arrays.
    """

    def __init__(self, space: Space, operator: Operator, null: Vectors, size: int) -> None:
        self._space, self._operator, self._null = space, operator, null
        self._basis, self._images = space.empty(size), space.empty(size)
        self._projected = np.zeros((size, size))  # Only its upper triangle is read.
        self.size, self.used = size, 0

    def complement(self, block: Vectors) -> Vectors:
        """An (n, b) block, less its components along the basis and the null vector."""
        bases = [self._basis[:, : self.used], self._null] if self.used else [self._null]
        return outside(self._space, block, *bases)

    def extend(self, block: Vectors, width: int) -> None:
        """Append an orthonormal (n, width) block that is orthogonal to the basis. This applies the operator once."""
        new = slice(self.used, self.used + width)
        self.used = new.stop
        self._basis[:, new] = block
        self._images[:, new] = self._space.held(self._operator(self._basis[:, new]))
        self._projected[: self.used, new] = self._space.inner(self._basis[:, : self.used], self._images[:, new])

    def rayleigh_ritz(self) -> tuple[Array, Array]:
        """The (used,) Ritz values, descending, and the (used, used) coordinates of their vectors in the basis."""
        values, coordinates = np.linalg.eigh(self._projected[: self.used, : self.used], "U")
        return values[::-1], coordinates[:, ::-1]

    def vectors(self, coordinates: Array) -> Vectors:
        """The (n, b) vectors that have these (used, b) coordinates."""
        return self._space.mixed(self._basis, coordinates)

    def residuals(self, values: Array, coordinates: Array, vectors: Vectors) -> Vectors:
        """A x - θ x for b Ritz pairs (θ, x). Shape (n, b)."""
        return self._space.held(self._space.mixed(self._images, coordinates) - vectors * values)

    def restart(self, values: Array, coordinates: Array, kept: Array) -> None:
        """Shrink to the span of `kept`: (used, m) orthonormal combinations of all the Ritz vectors."""
        self.used = kept.shape[1]
        for columns in (self._basis, self._images):
            columns[:, : self.used] = self._space.held(self._space.mixed(columns, coordinates @ kept))
        self._projected[: self.used, : self.used] = (kept.T * values) @ kept

    def state(self) -> Outputs:
        """All that `restore` needs."""
        return {
            "basis": self._basis[:, : self.used].T,
            "images": self._images[:, : self.used].T,
            "projected": self._projected,
            "used": self.used,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Go on from a saved `state`. Its two large arrays are taken out of `saved`, so that they are freed."""
        self._projected, self.used = saved["projected"], saved["used"]
        self._basis[:, : self.used] = saved.pop("basis").T
        self._images[:, : self.used] = saved.pop("images").T
