"""The exponential and power cones.

Each lies in three dimensions, with a boundary swept by a one-parameter family of rays. A point
outside the cone and its polar is a * ray + b * normal for one such ray, found by bisection.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.special import expit

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.factors.base import SOFTEST, STIFFEST, Face
from polarfit.penalties.factors.cones import Cone
from polarfit.penalties.linalg.triplets import Triplets

# Halvings that bring any bracket here down to round-off.
_HALVINGS = 62
# The logarithm of a ratio past which the smaller part is negligible, though its square root does not underflow.
_LARGEST_LOG = 400.0
# A parameter this large, or a height of its inverse, is infinite or 0 to working precision, and its square is finite.
_FAR = 1e40


def _bisect(past_root: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Halve brackets in asinh, which is linear near 0 and logarithmic far from it."""
    low, high = np.arcsinh(low), np.arcsinh(high)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        past = past_root(np.sinh(middle))
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    return np.sinh((low + high) / 2)


def _unit(vectors: Array) -> Array:
    scaled = vectors / np.abs(vectors).max(axis=-1, keepdims=True)
    return scaled / np.linalg.norm(scaled, axis=-1, keepdims=True)


class RuledCones(Cone):
    @abstractmethod
    def _split(self, x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
        """For points of unit size: the projection, the remainder, and the compliance across both."""

    def _moreau(self, w: Array) -> tuple[Array, Array, Array]:
        points = w.reshape(w.shape[:-1] + (-1, 3))
        size = np.abs(points).max(axis=-1, keepdims=True)
        with np.errstate(all="ignore"):
            v, t, compliance = self._split(*np.moveaxis(points / size, -1, 0))
        inside = (self.excess(w) == 0)[..., None]
        polar = (self.excess(-w @ self.from_dual.T) == 0)[..., None]
        v = np.where(inside, points, np.where(polar, 0.0, v * size))
        t = np.where(inside, 0.0, np.where(polar, points, t * size))
        return v, t, compliance

    def project(self, w: Array) -> Array:
        return self._moreau(w)[0].reshape(w.shape)

    def face(self, w: Array, slack: Array) -> Face:
        v, t, compliance = self._moreau(w)
        inside = np.abs(t).max(axis=1) <= slack
        boundary = np.flatnonzero(~inside & v.any(axis=1))
        ray = _unit(v[boundary])
        across = np.cross(ray, _unit(t[boundary]))
        count, bend = len(boundary), np.minimum(compliance[boundary], SOFTEST)
        columns = np.tile((3 * boundary[:, None] + np.arange(3)).ravel(), 2)
        rows = Triplets(np.arange(6 * count) // 3, columns, np.r_[ray, across].ravel(), (2 * count, self.dim))
        curved = Face.of(rows, np.r_[np.zeros(count), np.where(bend > STIFFEST, bend, 0.0)])
        return Face.join([Face.pinning(np.flatnonzero(inside[self.block]), self.dim), curved], self.dim)


class ExponentialCones(RuledCones):
    """A product of cones y * exp(x / y) <= z."""

    def __init__(self, count: int) -> None:
        self.sizes = np.full(count, 3)

    @property
    def family(self) -> Hashable:
        return ExponentialCones

    @classmethod
    def merge(cls, factors: Sequence[Self]) -> Self:
        return cls(sum(len(f.sizes) for f in factors))

    @property
    def to_dual(self) -> Matrix:
        order = (self.starts[:, None] + [1, 0, 2]).ravel()
        return Triplets.picking(order, self.dim, np.tile([-1, -1, 1 / np.e], len(self.sizes))).tocsr()

    def excess(self, v: Array) -> Array:
        x, y, z = v[..., 0::3], v[..., 1::3], v[..., 2::3]
        to_edge = np.maximum(np.maximum(x, -z), np.abs(y))
        # Moving one coordinate is enough to reach the curved part, and the shortest move bounds the distance.
        with np.errstate(all="ignore"):
            slope = x / y - np.log(z / y)
            moves = [y * np.exp(x / y) - z, y * slope, np.where(x > 2 * y, y * slope / (x / y - 1), np.nan)]
        to_surface = np.where(y > 0, np.fmin.reduce(moves), np.inf)
        return np.maximum(np.fmin(to_surface, to_edge), 0.0)

    def _split(self, x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
        # The ray is (r, 1, e^r) and its normal (1, 1 - r, -e^-r). Both coefficients must be positive.
        ray_root, normal_root = np.clip(1 - y / x, -_FAR, _FAR), np.clip(x / y, -_FAR, _FAR)
        low, high = np.where(x > 0, ray_root, -_FAR), np.where(y > 0, normal_root, _FAR)

        def past_root(r: Array) -> Array:
            grow, shrink = np.exp(np.minimum(r, 0)), np.exp(-np.maximum(r, 0))
            on_ray, on_normal = ((r - 1) * x + y) * grow**2, (x - r * y) * shrink**2
            return on_ray - on_normal > z * (r * r - r + 1) * grow * shrink

        r = _bisect(past_root, low, high)
        grow, shrink = np.exp(np.minimum(r, 0)), np.exp(-np.maximum(r, 0))
        ray = np.stack([r * shrink, shrink, grow], axis=-1)
        normal = np.stack([grow, (1 - r) * grow, -shrink], axis=-1)
        ray_length, normal_length = np.linalg.norm(ray, axis=-1), np.linalg.norm(normal, axis=-1)
        point = np.stack([x, y, z], axis=-1)
        a = np.maximum((point * ray).sum(axis=-1) / ray_length, 0)
        b = np.maximum((point * normal).sum(axis=-1) / normal_length, 0)
        v, t = ray * (a / ray_length)[..., None], normal * (b / normal_length)[..., None]
        compliance = b / a * np.exp(r) * (ray_length / normal_length) ** 3

        # Where x, y <= 0 the projection lies on the flat edge y = 0.
        flat = (x <= 0) & (y <= 0)
        edge = np.stack([x, 0 * y, np.maximum(z, 0)], axis=-1)
        v, t = np.where(flat[..., None], edge, v), np.where(flat[..., None], point - edge, t)
        return v, t, np.where(flat, np.where((z >= 0) & (x < 0), 0.0, np.inf), compliance)

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        return [cp.ExpCone(v[0::3], v[1::3], v[2::3])]


class PowerCones(RuledCones):
    """A product of cones |z| <= x^power * y^(1 - power)."""

    def __init__(self, powers: Array) -> None:
        self.sizes, self.powers = np.full(len(powers), 3), powers

    @property
    def family(self) -> Hashable:
        return PowerCones

    @classmethod
    def merge(cls, factors: Sequence[Self]) -> Self:
        return cls(np.concatenate([f.powers for f in factors]))

    @property
    def to_dual(self) -> Matrix:
        diagonal = np.column_stack([self.powers, 1 - self.powers, np.ones(len(self.powers))])
        return sparse.diags_array(diagonal.ravel(), format="csr")

    def excess(self, v: Array) -> Array:
        x, y, z, power = v[..., 0::3], v[..., 1::3], np.abs(v[..., 2::3]), self.powers
        negative = np.maximum(-x, -y)
        x, y = np.maximum(x, 0), np.maximum(y, 0)
        with np.errstate(all="ignore"):
            raise_x = (z / y ** (1 - power)) ** (1 / power) - x
            raise_y = (z / x**power) ** (1 / (1 - power)) - y
        lower_z = z - x**power * y ** (1 - power)
        return np.maximum(np.maximum(np.fmin.reduce([raise_x, raise_y, lower_z]), negative), 0.0)

    def _split(self, x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
        # |z| splits into a kept part and a cut one; the log of their ratio is the parameter.
        height, power = np.maximum(np.abs(z), 1 / _FAR), self.powers

        def lifted(value: Array, product: Array) -> tuple[Array, Array]:
            """The positive numbers whose difference is `value`, and whose product is `product`."""
            big = (np.abs(value) + np.sqrt(value * value + 4 * product)) / 2
            return np.where(value > 0, big, product / big), np.where(value > 0, product / big, big)

        def parts(ratio: Array) -> tuple[Array, ...]:
            kept, cut = height * expit(ratio), height * expit(-ratio)
            return *lifted(x, power * kept * cut), *lifted(y, (1 - power) * kept * cut), kept, cut

        def past_root(ratio: Array) -> Array:
            new_x, _, new_y, _, kept, _ = parts(ratio)
            return new_x**power * new_y ** (1 - power) < kept

        reach = np.full(x.shape, _LARGEST_LOG)
        new_x, lift_x, new_y, lift_y, kept, cut = parts(_bisect(past_root, -reach, reach))
        sign = np.where(z < 0, -1.0, 1.0)
        v, t = (
            np.stack([new_x, new_y, sign * kept], axis=-1),
            np.stack([-lift_x, -lift_y, sign * cut], axis=-1),
        )
        # The constraint's Hessian is a multiple of q q' with q = (1/x, -1/y, 0), and q'(v x t) has a closed form.
        across = np.linalg.norm(t / cut[..., None], axis=-1) * np.linalg.norm(v, axis=-1)
        along_q = (v * v).sum(axis=-1) / (new_x * new_y)
        return v, t, power * (1 - power) * (along_q * kept / across) * (along_q * cut / across)

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        return [cp.PowCone3D(v[0::3], v[1::3], v[2::3], self.powers)]
