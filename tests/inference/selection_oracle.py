"""Selective inference by brute force: solve on a grid along the line, and bisect wherever the selection changes."""

import numpy as np
from scipy import linalg, stats


def zeros_of(D):
    """The rule for a penalty whose kinks are where a row of D b is 0."""
    return lambda b: D[np.abs(D @ b) < 1e-8]


def sorted_ties(b):
    eye = np.eye(len(b))
    pairs = [(i, j) for j in range(len(b)) for i in range(j) if abs(abs(b[i]) - abs(b[j])) < 1e-8]
    return np.vstack([eye[np.abs(b) < 1e-8], *(np.sign(b[i]) * eye[i] - np.sign(b[j]) * eye[j] for i, j in pairs)])


def model_basis(fit, rule):
    rows = rule(np.ravel(fit.coef))
    return linalg.null_space(rows) if len(rows) else np.eye(rows.shape[1])


def stretches(fit, rule, move, whole, grid):
    """The offsets s, within the grid's range, at which y + s * move selects the same model."""
    basis = model_basis(fit, rule)

    def same(s):
        other = model_basis(fit.problem.replace(y=fit.problem.y + s * move).solve(fit.lam), rule)
        return other.shape == basis.shape and np.allclose(other @ other.T, basis @ basis.T, atol=1e-6)

    found = []
    for sign in (-1, 1):
        last, inside, ends = 0.0, True, [0.0]
        for point in sign * grid:
            if same(point) != inside:
                low, high = last, point
                for _ in range(17):
                    low, high = (middle, high) if same(middle := (low + high) / 2) == inside else (low, middle)
                ends, inside = [*ends, (low + high) / 2], not inside
                if not whole:
                    break
            last = point
        ends += [sign * np.inf] * inside
        found += [sorted(pair) for pair in zip(ends[::2], ends[1::2])]
    return np.array(found)


def upper_tail(law, observed, pieces):
    """Of a law that is truncated to `pieces`, which are offsets from the observed value."""
    low, high = (observed + pieces).T
    masses = np.where(low > law.median(), law.sf(low) - law.sf(high), law.cdf(high) - law.cdf(low))
    return masses[pieces[:, 0] >= 0].sum() / masses.sum()


def check_row(fit, rule, row, contrast, whole=False, grid=np.arange(0.4, 9, 0.4)):  # noqa: B008
    """A row of 80% intervals at sigma = 1, for a problem with no intercept."""
    basis = model_basis(fit, rule)
    a = contrast @ basis @ np.linalg.pinv(fit.problem.X @ basis)
    error, held = np.linalg.norm(a), np.ravel(fit.coef)
    estimate = contrast @ held + a @ (fit.problem.y - fit.problem.X @ held)
    np.testing.assert_allclose(row.estimate, estimate, rtol=1e-8)
    pieces = stretches(fit, rule, a / error, whole, grid)
    for mean, tail in [(row.lower, 0.1), (row.upper, 0.9), (0, None)]:
        if abs(z := (estimate - mean) / error) < 4.5:  # farther out, the grid is too short
            found = upper_tail(stats.norm, z, pieces)
            np.testing.assert_allclose(found if tail else 2 * min(found, 1 - found), tail or row.p_value, atol=3e-4)
