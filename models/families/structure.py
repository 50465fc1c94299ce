"""Which structure of covariance a table supports, by each one's approximate evidence.

Each structure is scored on a few rough partitions, and takes its best. The columns' own scales are
set to their best values, as all structures have them. No seed is used, so chains cannot differ.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special
from scipy.cluster import hierarchy

from .gaussian.covariance import MOST_DENSE
from .low_rank.regression import SHIFT_SD, best_share
from .low_rank.sketch import Sketch, log_partition_prior

# Full covariances learn how alike they are, so with few columns, or with many rows for each of
# their entries, a simpler structure has little to save.
_NARROW, _ROWS_AN_ENTRY = 8, 20
# Log evidence that a structure is given, as it includes simpler ones that would else win by chance.
_HEAD_START = {"full": 8.0, "factor": 1.0}
_ROWS_A_COLUMN = 5  # with fewer, free correlations take up the differences between clusters
_LINKED = 1000  # rows in the tree that gives the partitions
_FEWEST = 4  # rows in the average group
_GROUPS = 2, 3, 4, 6, 8, 12
_DOF = np.linspace(-2, 3.5, 12)  # the prior's standard deviations of log ν from its median


def is_narrow(rows: int, columns: int) -> bool:
    return columns <= _NARROW or rows >= _ROWS_AN_ENTRY * columns**2


def choose_structure(sketch: Sketch, low_rank: bool) -> str:
    """`low_rank` is whether "factor" may be chosen."""
    evidence = log_evidences(sketch)
    if low_rank and sketch.cells.shape[1] > len(sketch.cells):
        del evidence["shared-diagonal"]  # which would rather give every row a cluster of its own
    elif not (low_rank and (sketch.selects or len(sketch.subspace.doubt))):
        del evidence["factor"]
    return max(evidence, key=lambda name: evidence[name] + _HEAD_START.get(name, 0.0))


def log_evidences(sketch: Sketch) -> dict[str, float]:
    best: dict[str, float] = {}
    for labels in _partitions(sketch):
        found = _of_columns(sketch.cells, labels) | {"factor": _of_factors(sketch, labels)}
        for name, value in found.items():
            best[name] = max(best.get(name, -np.inf), value + log_partition_prior(labels))
    return best


def _partitions(sketch: Sketch) -> Iterator[np.ndarray]:
    """The sketch's own; and Ward's, settled by k-means, of the columns or else of the factors."""
    yield sketch.labels
    scores = sketch.subspace.scores
    points = sketch.cells if sketch.cells.shape[1] <= MOST_DENSE else scores
    some = points[:: len(points) // _LINKED + 1]
    if len(some) < 2 or not points.size:
        return
    tree = hierarchy.ward(some)
    for groups in (each for each in _GROUPS if _FEWEST * each <= len(points)):
        labels = _settle(some, hierarchy.fcluster(tree, groups, "maxclust"), points, False)
        for _ in range(4):
            labels = _settle(points, labels, points, len(points) > 4 * points.shape[1])
        yield np.unique(labels, return_inverse=True)[1]


def _settle(rows: np.ndarray, labels: np.ndarray, points: np.ndarray, whiten: bool) -> np.ndarray:
    """The nearest of the groups to each point; if `whiten`, in the metric of their spread."""
    held = np.unique(labels) == labels[:, None]
    normals = centers = held.T @ rows / held.sum(axis=0)[:, None]
    if whiten:
        within = (left := rows - held @ centers).T @ left
        normals = centers @ np.linalg.pinv(within, 1e-9, hermitian=True)
    return np.argmax(points @ normals.T - np.vecdot(normals, centers) / 2, axis=1)


def _scatters(cells: np.ndarray, labels: np.ndarray, dense: bool) -> tuple[np.ndarray, float]:
    """Each group's with its mean integrated out, as (group, block, b, b); and what that costs."""
    counts, scatters = np.bincount(labels), []
    for k, count in enumerate(counts):
        part = cells[labels == k]
        sums, known = part.sum(axis=0), count + SHIFT_SD**-2
        if dense:
            scatters.append([part.T @ part - np.outer(sums, sums) / known])
        else:
            scatters.append((np.einsum("ij,ij->j", part, part) - sums**2 / known)[:, None, None])
    return np.array(scatters), -cells.shape[1] * np.log1p(counts * SHIFT_SD**2).sum() / 2


def _log_det(blocks: np.ndarray) -> np.ndarray:
    logs = np.log(blocks[..., 0, 0]) if blocks.shape[-1] == 1 else np.linalg.slogdet(blocks)[1]
    return logs.sum(axis=-1)


def _wishart(scatters: np.ndarray, counts: np.ndarray, scale: np.ndarray) -> float:
    """The groups' evidence when each covariance is inverse Wishart about `scale`.

    As everywhere here, that omits -N D log(2π) / 2.
    """
    (blocks, band, _), found = scale.shape, []
    dofs = band + 2 + (blocks * band + 1) * np.exp(1.5 * _DOF)
    for dof in dofs:
        after, lost = dof + counts, np.arange(band)
        gammas = special.gammaln((after[:, None] - lost) / 2) - special.gammaln((dof - lost) / 2)
        fit = dof * _log_det(dof * scale / 2) - after * _log_det((dof * scale + scatters) / 2)
        found.append(blocks * gammas.sum() + fit.sum() / 2)
    return np.logaddexp.reduce(found + special.log_softmax(-(_DOF**2) / 2))


def _own_and_shared(scatters: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The evidence of a covariance for each group, and of one for all."""
    rows, pooled = counts.sum(), scatters.sum(axis=0)
    sd = np.sqrt(pooled.diagonal(0, 1, 2) / rows + 1e-9)[..., None]
    band, cost, scale = pooled.shape[-1], 0.0, sd**2
    if band > 1:
        # The typical covariance is Wishart about its diagonal. This is Laplace's method for it.
        dof, (squares, axes) = 2 * band, np.linalg.eigh(pooled[0] / sd[0] / sd[0].T)
        squares, surplus = np.maximum(squares, 1e-9 * rows), rows - dof
        values = (np.sqrt(surplus**2 + 4 * dof * squares) - surplus) / (2 * dof)
        known = (squares / values + dof * values) / (2 * dof)
        cost = dof * np.sum(values - np.log(values) - 1) / 2
        cost += np.log((known + known[:, None])[np.triu_indices(band, 1)]).sum() / 2
        scale = (axes * values) @ axes.T * sd * sd.mT
    fit = -(rows * _log_det(scale) + np.sum(np.linalg.inv(scale) * pooled)) / 2
    return _wishart(scatters, counts, scale) - cost, fit - cost


def _of_columns(cells: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    found: dict[str, float] = {}
    structures = {False: ("diagonal", "shared-diagonal"), True: ("full", "shared")}
    for dense in {False, cells.shape[1] <= min(MOST_DENSE, len(cells) / _ROWS_A_COLUMN)}:
        scatters, cost = _scatters(cells, labels, dense)
        evidence = np.add(_own_and_shared(scatters, np.bincount(labels)), cost)
        found |= dict(zip(structures[dense], evidence, strict=True))
    return found


def _of_factors(sketch: Sketch, labels: np.ndarray) -> float:
    """A variational bound: of the columns given the scores, of the scores, and their entropy."""
    (scores, doubt, *_), rows, counts = sketch.subspace, len(labels), np.bincount(labels)
    common, own = (each.log_profile for each in sketch.regress(labels))
    result = common.sum() + (best_share(own - common)[1] if sketch.selects else 0.0)
    if not len(doubt):
        return result
    scatters, cost = _scatters(scores, labels, dense=True)
    scatters += counts[:, None, None, None] * np.diag(doubt)
    return (
        result + _own_and_shared(scatters, counts)[0] + cost + rows * np.sum(np.log(doubt) + 1) / 2
    )
