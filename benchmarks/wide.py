"""Mixtures of wide tables: python -m benchmarks.wide [PART...].

The sentences need `uv run --with onnxruntime,huggingface_hub --with "tokenizers<1"`.
"""

import ast
import importlib.util
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from real_tables import tissues
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from workloads import EMBEDDED, embedded, workload

import thali

from .command import run_parts

QUIET = {"random_seed": 0, "progressbar": False}
TOPICS = (
    "matplotlib.axes",
    "scipy.signal",
    "scipy.special",
    "sklearn.metrics",
    "pymc.distributions",
    "pandas.io",
    "distributed.shuffle",
    "numpy.polynomial",
)


def sentences():
    """all-MiniLM-L6-v2's embeddings of docstrings' first paragraphs, labelled by their package."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    labelled = {}
    for topic in TOPICS:
        for file in sorted(Path(importlib.util.find_spec(topic).origin).parent.rglob("*.py")):
            for node in ast.walk(ast.parse(file.read_bytes())) if "tests" not in file.parts else ():
                text = isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node)
                if text and len(words := text.split("\n\n")[0].split()) >= 6:
                    labelled[" ".join(words[:60])] = topic
    model = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    network, rows = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx")), []
    for text in labelled:
        ids = np.trim_zeros(np.array(tokenizer.encode(text).ids, np.int64))[None]  # 0 is padding
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        rows.append(network.run(None, given)[0][0].mean(axis=0))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), np.array([*labelled.values()])


def pca_then_bic(train, test, rank):
    """The labels of the best mixture by BIC, and its density with round noise off the subspace."""
    pca = PCA(rank, random_state=0).fit(train)
    scores = pca.transform(train)
    tried = [
        GaussianMixture(k, covariance_type=kind, random_state=0).fit(scores)
        for k in (*range(1, 11), 12, 15)
        for kind in ("full", "tied", "diag")
    ]
    best, rest = min(tried, key=lambda each: each.bic(scores)), train.shape[1] - rank
    known, new = (
        np.sum((x - pca.inverse_transform(pca.transform(x))) ** 2, 1) for x in (train, test)
    )
    variance = known.mean() / rest
    off = -(new / variance + rest * np.log(2 * np.pi * variance)) / 2
    return best.predict(scores), best.score(pca.transform(test)) + off.mean()


def compare(name, x, labels):
    held = np.random.default_rng(0).random(len(x)) < 0.2
    train, test, labels = x[~held].astype(float), x[held].astype(float), labels[~held]
    fit = thali.fit_mixture(train, draws=200, chains=2, **QUIET)
    found = {"thali": (fit.labels, fit.log_density(test).mean())}
    found |= {f"PCA({rank})": pca_then_bic(train, test, rank) for rank in (10, 20, 50)}
    for method, (own, density) in found.items():
        score = adjusted_rand_score(labels, own)
        print(
            f"{name} {method:8} ARI {score:.2f}, {len(set(own)):2} clusters, {density:9.1f} a row"
        )


def peers():
    """Against PCA and then scikit-learn by BIC: ARI, and the log density of a held-out fifth."""
    for name in EMBEDDED:
        compare(name, *workload(name, 700)[:2])
    compare("tissues", *tissues())


def text():
    """The same, on sentence embeddings."""
    compare("sentences", *sentences())


def recovery():
    """Single chains with the true number and an ARI over 0.95."""
    for name, (_, _, clusters, _) in EMBEDDED.items():
        right = 0
        for seed in range(700, 720):
            x, labels, *_ = workload(name, seed)
            fit = thali.fit_mixture(x, chains=1, draws=100, random_seed=seed, progressbar=False)
            right += fit.n_clusters == clusters and adjusted_rand_score(labels, fit.labels) > 0.95
        print(f"{name}: {right} of 20", flush=True)


def _timed(name):
    x = embedded(700, *name).x if isinstance(name, tuple) else tissues()[0]
    start = time.perf_counter()
    fit = thali.fit_mixture(x, **QUIET)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (
        f"{x.shape}: {time.perf_counter() - start:.1f} s, {peak:.2f} GB, converged: {fit.converged}"
    )


def speed():
    """Default fits, each in a new process; then with ten times fewer or more columns."""
    for name in (*EMBEDDED.values(), "tissues", (300, 2_000, 5, 8), (5_000, 3_840, 10, 15)):
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            print(pool.submit(_timed, name).result(), flush=True)


if __name__ == "__main__":
    run_parts(__doc__, speed, recovery, peers, text)
