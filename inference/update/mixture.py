"""A mixture that goes on from an earlier fit. Only the rows' components are carried over.

So nothing here knows a family, and the new fit's priors, which follow its table, may differ.
"""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ...models.data.table import Table
from ...models.mixture.spec import MixtureSpec
from ..chain import CapReachedError, checkpoint
from ..mixture.chain import MixtureChain, MixtureOptions
from ..mixture.moves.bookkeeping import rebuild
from ..mixture.moves.weights import WeightModel
from ..mixture.sampler import MixtureSampler
from ..results import mixture_groups as groups
from .start import WarmStart, own_state

_SETTLING = 12  # draws of the parameters and their priors, before any row may move
_ALIKE = 0.1  # Jaccard's index, under which two clusters are not the same


class ResumedMixtureChain(MixtureChain):
    """`starts` has a component for each of the Spec's rows, from each earlier chain."""

    default_tune = 50

    def __init__(
        self, spec: MixtureSpec, options: MixtureOptions, starts: list[np.ndarray]
    ) -> None:
        super().__init__(spec, options)
        self.starts = starts
        if len(starts) < options.chains:
            self.default_tune = MixtureChain.default_tune

    def find_mode(self, weights: WeightModel) -> None:
        labels = own_state(self.starts, self.options.chains, self.rng)
        if labels is not None and labels.max() >= self.spec.slots - self.spec.infinite:
            if self.options.may_grow:
                raise CapReachedError
            labels = None
        if labels is None:
            return super().find_mode(weights)
        # As in the search, on a sampler of its own, whose families may take short cuts.
        sampler = MixtureSampler(*self.table.start(int(labels.max()) + 1))
        self._settle(sampler, labels[self.table.sources])
        self.sampler.restore(sampler.snapshot())

    def _settle(self, sampler: MixtureSampler, labels: np.ndarray) -> None:
        """Draw the parameters, their priors and the rows' latent parts, while no row moves."""
        membership = sampler.membership
        for block in sampler.blocks:
            block.begin_search(self.rng)
        membership.labels[: len(labels)] = labels
        if sampler.counted:
            membership.shares[:] = 0
            membership.shares[np.arange(len(labels)), labels] = membership.copies
        rebuild(sampler.product)
        sampler.size = size = sampler.count(compact=True)
        counts = membership.counts[:size]
        membership.log_weights[:size] = np.log(counts / counts.sum())
        membership.frozen[:] = True
        for _ in range(_SETTLING):
            checkpoint()
            sampler.draw_components(self.rng, self.stream, adaptation=0.2)
            if sampler.latent:
                sampler.relabel(self.stream)
                sampler.complete_rows(self.rng, self.stream)
        sampler.draw_components(self.rng, self.stream, adaptation=0.2)


class MixtureStart(WarmStart):
    noun = "cluster"

    def memberships(self) -> tuple[np.ndarray, np.ndarray]:
        """By one draw's components."""
        last = self.fit._densities.take(np.array([self.fit.draws.sizes.size - 1]))
        old, new = (last.draw_labels(x.values, self.rng)[0] for x in (self.fit.table, self.new))
        return old[:, None] == np.arange(last.sizes[0]), new[:, None] == np.arange(last.sizes[0])

    def resuming(self, kind: Any, rows: Table) -> Any:
        values = np.r_[self.fit.table.values, self.new.values][rows.weights > 0]
        last = self.fit._densities.take(self.fit.draws.spread(1).ravel())
        drawn = last.draw_labels(values, self.rng)
        starts = [np.unique(labels, return_inverse=True)[1] for labels in drawn]
        return partial(ResumedMixtureChain, starts=starts)

    def comparable(self, fit: Any) -> Any:
        """A cut stays a cut, with room for any clusters that the tree has gained."""
        old = self.fit
        if not old._merged or old.n_clusters == old.levels.number:
            return fit
        gained = max(fit.n_clusters - old.levels.number, 0)
        return fit.cut(min(old.n_clusters + gained, fit.levels.most))

    def likeness(self, fit: Any) -> np.ndarray:
        old, shared = self.fit, np.zeros((len(self.fit.weights), len(fit.weights)))
        rows = 1 if old.table.counts is None else old.table.counts
        np.add.at(shared, (old._labels, fit._labels[: len(old._labels)]), rows)
        either = shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared
        indices = shared / np.maximum(either, 1)
        return indices * (indices > _ALIKE)

    def renumbered(self, fit: Any, order: np.ndarray, earlier: np.ndarray) -> xr.DataTree:
        idata, numbers = fit.idata.copy(), np.argsort(order)
        posterior = idata["posterior"].to_dataset().isel(cluster=order)
        if "effects" in posterior:  # which are differences from cluster 0
            posterior["effects"] = posterior["effects"] - posterior["effects"].values[:, :, :1]
        estimate, components = (idata[x].to_dataset() for x in ("point_estimate", "components"))
        changed = {
            "posterior": posterior.assign_coords(cluster=range(len(order))),
            "point_estimate": estimate.assign(labels=("row", numbers[fit._labels])),
            "components": components.assign(
                link_clusters=("link", numbers[groups.stored_links(components).clusters])
            ),
        }
        if fit._merged:
            shown = numbers[fit.levels.owners(len(order))]
            changed["tree"] = fit.levels._replace(shown=shown).as_group()
        for name, group in changed.items():
            idata[name] = xr.DataTree(group)
        return idata
