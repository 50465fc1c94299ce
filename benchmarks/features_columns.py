"""Whether default fits find the true features in columns that are not plain measurements."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .features_recovery import fit, seeds

type Rng = np.random.Generator
type Recording = Callable[[np.ndarray, Rng], np.ndarray]

# What is recorded of a column whose true values, less their unit noise, are `mean`.
RECORDINGS: dict[str, Recording] = {
    "flags": lambda mean, rng: rng.normal(mean) > 0,
    "ratings": lambda mean, rng: 1 + np.digitize(rng.normal(mean), [-2.5, -0.5, 0.5, 3]),
    "counts": lambda mean, rng: rng.poisson(np.exp(1 + 0.4 * mean)),
    "text": lambda mean, rng: np.array([*"abc"])[rng.normal([mean, -mean, 0 * mean]).argmax(0)],
    "rounded": lambda mean, rng: np.round(rng.normal(mean) / 2) * 2.5,
    "clipped": lambda mean, rng: np.clip(rng.normal(mean), -1, 2),
    "often zero": lambda mean, rng: rng.normal(mean + 20) * (rng.random(len(mean)) > 0.3),
    "coded": lambda mean, rng: np.where(rng.random(len(mean)) < 0.05, -9999, rng.normal(mean)),
}
WIDTHS = {"flags": 30, "ratings": 15, "counts": 15, "text": 20, "mixed": 16, "beside": 16}


def table(kind: str, seed: int, rows: int = 500) -> tuple[pd.DataFrame, np.ndarray]:
    """Three features. "beside" has them in 8 measurements, and a flag that equals the first."""
    rng, width = np.random.default_rng(seed), WIDTHS[kind]
    z = rng.random((rows, 3)) < [0.45, 0.325, 0.2]
    means = ((z - z.mean(axis=0)) @ rng.normal(0, 2, (3, width))).T
    each = [RECORDINGS[kind]] * width if kind in RECORDINGS else [*RECORDINGS.values()] * 2
    columns: list[Any] = []
    if kind == "beside":
        columns = [*rng.normal(1.5 * means[:8]), z[:, 0], 2024, [f"row {n}" for n in range(rows)]]
        means = 0 * means[8:]
    columns += [record(mean, rng) for record, mean in zip(each, means, strict=False)]
    return pd.DataFrame(dict(enumerate(columns))), z


def columns(count: int = 5) -> None:
    """Default fits of 500 rows: the number right, converged, and the worst feature's rows right."""
    for kind in WIDTHS:
        results = []
        for seed in seeds(count):
            (frame, z), start = table(kind, seed), time.process_time()
            found = fit(frame, seed)
            held = np.asarray(found.assignments)
            held = held[:, held.mean(axis=0) >= 0.02]
            same = np.mean(held[:, :, None] == z[:, None], axis=0)
            worst = np.maximum(same, 1 - same).max(axis=0, initial=0).min()
            results.append(
                [held.shape[1] == 3, found.converged, worst, time.process_time() - start]
            )
        right, converged, worst, seconds = np.transpose(results)
        print(
            f"{kind:8} {right.sum():.0f}/{count} right, {converged.sum():.0f} converged, rows "
            f"{np.median(worst):.3f} (least {worst.min():.3f}), {np.median(seconds):.1f} CPU s",
            flush=True,
        )


PARTS = (columns,)
