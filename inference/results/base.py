"""What every fit can do: report, be compared and be saved."""

import html
import json
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ...models.data.table import Table
from ...models.options import one_of, whole_number
from ...models.spec import Spec
from ..diagnostics.convergence import Convergence
from ..diagnostics.loo import leave_one_out
from ..diagnostics.relevance import relevance
from . import storage
from .export import export
from .notes import Note, remarks_on
from .plain_data import decode, encode, subclasses
from .predictive import Predictive, Seed
from .tails import Yardstick, tail_probabilities

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDDataLOO

FEW = 5  # rows, too few to make each other usual


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A fit in a few lines. It prints as text, and shows as a table in a notebook.

    Attributes
    ----------
    headline : str
        What was found.
    table : pandas.DataFrame
        One row a cluster or feature.
    remarks : tuple of str
        What is wrong with the chains, if anything is, and the fit's notes.
    lines : tuple of str
        Each cluster in words.
    choices : tuple of str
        The form of the model, where the table may decide that.
    """

    headline: str
    table: pd.DataFrame
    remarks: tuple[str, ...]
    lines: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()

    def __repr__(self) -> str:
        table = self.table.to_string(max_rows=30, max_cols=10, float_format=_short)
        tables = [table] if len(self.table) else []
        return "\n".join([self.headline, *tables, *self.lines, *self.choices, *self.remarks])

    def _repr_html_(self) -> str:
        table = self.table.to_html(max_rows=30, max_cols=12, float_format=_short)
        sentences = self.headline, *self.lines, *self.choices, *self.remarks
        headline, *remarks = map(html.escape, sentences)
        body = f"<p><b>{headline}</b></p>{table}" + "".join(f"<p>{r}</p>" for r in remarks)
        # The classes stop notebooks from reading a $ in a column's name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


class Fit(Predictive):
    """A read-only view of a posterior. Everything that it knows is in `idata`."""

    kind: ClassVar[str]
    overview: ClassVar[Callable[..., Any]]  # which the package supplies: figures build on fits
    updater: ClassVar[Callable[..., Any]]  # likewise

    def __init__(self, idata: xr.DataTree) -> None:
        if idata.attrs.get("thali_fit") != self.kind:
            name = type(self).__name__
            raise ValueError(f"This is not the idata of a {name}. Use {name}.from_draws.")
        self._idata: Any = idata

    @classmethod
    def from_groups(
        cls,
        table: Table,
        groups: Mapping[str, xr.Dataset],
        notes: Sequence[str] = (),
        source: Spec | pm.Model | None = None,
    ) -> Self:
        """Make a fit of `table` from the groups of its idata, and notes for its summary.

        `source` is the Spec that was sampled, or else the user's model.
        """
        groups = {**groups, **storage.table_groups(table)}
        if isinstance(source, Spec):
            arrays = {"data": table.values}
            text = encode(source, arrays)
            del arrays["data"]
            stored = {k: ([f"{k}_{i}" for i in range(x.ndim)], x) for k, x in arrays.items()}
            groups["spec"] = xr.Dataset(stored, attrs={"spec": text})
        idata = xr.DataTree.from_dict(groups)
        idata.attrs.update(thali_format=storage.FORMAT, thali_fit=cls.kind, thali_notes="[]")
        fit = cls(idata)
        fit.__dict__.update(table=table, source=source)
        for note in notes:
            fit.add_note(note, getattr(note, "kind", "other"))
        return fit

    @property
    def idata(self) -> xr.DataTree:
        """The aligned draws, for ArviZ."""
        return self._idata

    @cached_property
    def table(self) -> Table:  # type: ignore[override]
        """The table that was fitted."""
        return storage.stored_table(self.idata)

    @cached_property
    def source(self) -> Spec | pm.Model | None:
        """What was sampled: a Spec, or a user's model. A file holds only the first."""
        if "spec" not in self.idata.children:
            return None
        group = self.idata["spec"]
        return decode(
            group.attrs["spec"], {**group.data_vars, "data": self.idata["observed_data/data"]}
        )

    @cached_property
    def model(self) -> pm.Model:
        """The PyMC model whose posterior this is."""
        if self.source is None:
            raise ValueError(
                "This fit was saved without its model, as it was made by from_draws or by an "
                "earlier release. Build the model again."
            )
        return self.source.build(self.table) if isinstance(self.source, Spec) else self.source

    @property
    def columns(self) -> pd.DataFrame:
        """How each column was read: its `kind`, a `note` on what was decided, and its `relevance`.

        That is the share of its variance that the clusters or features explain, beyond chance.
        """
        return self.table.describe().assign(relevance=self._relevance)

    @cached_property
    def _relevance(self) -> np.ndarray:
        return relevance(self.table, self._found)

    @property
    def notes(self) -> tuple[Note, ...]:
        """What happened during the fit that its user should know: sentences, each with a `kind`."""
        stored = json.loads(self.idata.attrs["thali_notes"])
        return tuple(Note(**each) for each in stored)

    def add_note(self, text: str, kind: str) -> None:
        """Add a sentence to the summary."""
        stored = json.loads(self.idata.attrs["thali_notes"])
        self.idata.attrs["thali_notes"] = json.dumps([*stored, {"text": text, "kind": kind}])

    @cached_property
    def convergence(self) -> Convergence:
        """The verdict on the chains, with the R-hat and effective sample sizes behind it."""
        return self._diagnose()

    @property
    def converged(self) -> bool:
        """Whether the chains show no sign of trouble. If not, `summary` says what to do."""
        return self.convergence.converged

    def summary(self) -> Summary:
        """What was found, and one sentence more if the chains have not converged."""
        fault = () if self.converged else (f"Not converged. {self.convergence.message}",)
        remarks = *fault, *remarks_on(self.table), *self.notes
        return Summary(self._headline(), self._summary_table(), remarks)

    def plot(self, **options: Any) -> Any:
        """Draw a one-page overview, and return its axes."""
        return Fit.overview(self, **options)

    def loo(self) -> "ELPDDataLOO":
        """Leave-one-out cross-validation by PSIS, as ArviZ's own result, for `arviz.compare`.

        A whole row is left out at a time, with its label or features integrated out.
        """
        blocks = (block for _, block in self._log_likelihood_blocks())
        return leave_one_out(blocks, len(self.table.values), self.table.counts, self._shares_many)

    def tail_probability(
        self,
        rows: Any = None,
        *,
        few: int | None = None,
        ties: str = "random",
        random_seed: Seed = 0,
    ) -> Any:
        """Each row's chance that the model gives one as unusual, with the same cells missing.

        It is uniform over new rows that the model describes, so 1% of them are under 0.01. A
        fitted row is left out of the fit that judges it. A row with no values has 1.

        Parameters
        ----------
        rows : array or frame, optional
            By default the fitted rows. One with a fitted row's label and values is that row.
        few : int, optional
            A component or feature that holds no more rows than this does not make them usual. The
            default is 5, or a tenth of the rows if that is less.
        ties : "random" or "include"
            Rows of discrete columns can be just as unusual as each other. Ordering them at random
            keeps the result uniform. Counting them all gives equal rows equal, larger, results.
        random_seed : int or Generator, optional
            The probabilities are found by simulation.

        Examples
        --------
        >>> import thali
        >>> x = np.random.default_rng(0).normal([0] * 60 + [10] * 40)
        >>> fit = thali.fit_mixture(x, draws=200, random_seed=0, progressbar=False)
        >>> fit.tail_probability([0.5, 5.0]) < 0.01
        array([False,  True])
        """
        random_ties = one_of("ties", ties, ["random", "include"]) == "random"
        new = self._rows(rows)
        if few is None:
            few = min(FEW, self.table.total // 10)
        yardstick = self._yardstick(whole_number("few", few, 0))
        rng = np.random.default_rng(random_seed)
        return new.per_row(tail_probabilities(yardstick, new, random_ties, rng), "tail_probability")

    def update(self, rows: Any, **options: Any) -> Self:
        """A new fit of the rows so far and these, with this fit's options and its numbering.

        Its posterior is that of a first fit of all the rows. If the new ones are few and like the
        old, the chains go on from this fit and need no search. Its summary tells of any cluster or
        feature that is new or has gone.

        Parameters
        ----------
        rows : array or frame
            Only the new ones. A frame is matched by column name, and may bring new levels.
        **options
            Those of `fit_mixture` or `fit_features`, such as `random_seed`, `cores` and
            `progressbar`, which a fit does not keep. `counts`, and any role that was given as an
            array, are those of the new rows.

        Examples
        --------
        >>> import thali
        >>> rng, quiet = np.random.default_rng(0), {"random_seed": 0, "progressbar": False}
        >>> fit = thali.fit_mixture(rng.normal([0] * 60 + [10] * 40), **quiet)
        >>> fit.update(rng.normal([-20] * 90), **quiet).means.round() + 0
        array([[  0.],
               [ 10.],
               [-20.]])
        """
        self._require_all_rows("update")
        return Fit.updater(self, rows, options)

    def to_arviz(
        self,
        columns: Any = None,
        *,
        var_names: Sequence[str] | None = None,
        draws: int | None = None,
        random_seed: Seed = 0,
    ) -> xr.DataTree:
        """The fit with its log-likelihood, prior and predictive draws, for ArviZ's functions.

        A row with a count is repeated. The log-likelihood is that of whole rows, as in `loo`. The
        two prior groups are left out if the fit has no `model`, or its prior cannot be drawn from.

        Parameters
        ----------
        columns : name or list of names, optional
            Those to observe and replicate, each as a variable. The default is one: that with the
            fewest gaps. A gap holds a predictive draw, and is marked in `constant_data`. With
            several, `plot_loo_pit` needs the first as its `var_names`.
        var_names : list of str, optional
            Variables of `idata.posterior` to give whole. The default is up to 24 numbers: the
            scalars, and the largest clusters or features in the first few columns.
        draws : int, optional
            The most to keep of each chain, evenly spaced. By default the chains have 1,000 in all,
            or as few as 100 to keep the log-likelihood and the replicates within 256 MB.
        random_seed : int or Generator, optional

        Examples
        --------
        >>> import thali
        >>> fit = thali.fit_mixture([1.1, 0.9, 1.3, 5.2, 4.9], draws=100, progressbar=False)
        >>> fit.to_arviz()["log_likelihood"]["column 0"].shape
        (4, 100, 5)
        """
        return export(self, columns, var_names, draws, random_seed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, its table included, as one netCDF file. `thali.load` reads it.

        A file already at `path` is replaced only once the new one is whole.
        """
        storage.write(self.idata, path)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _require_all_rows(self, method: str) -> None:
        if any(note.kind == "shards" for note in self.notes):
            raise NotImplementedError(
                f"{method}() needs every row, and a fit of a Dask collection keeps only a sample. "
                "Fit a table in memory."
            )

    def _log_likelihood_blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Successive rows' positions and log-likelihood, few enough at a time to hold."""
        rows = np.arange(len(self.table.values))
        for which in np.array_split(rows, -(-len(rows) // 4096)):
            yield which, self._log_likelihood(which)

    @property
    def _shares_many(self) -> bool:
        """Whether every row bears on a great many parameters."""
        return False

    def _whole_rows(self, values: np.ndarray) -> np.ndarray:
        """The table's columns, from those that the model observes."""
        return self.table.restore(values)

    @property
    @abstractmethod
    def _found(self) -> np.ndarray:
        """Each row's cluster; or (row, feature), which features it holds."""

    @abstractmethod
    def _headline(self) -> str: ...

    @abstractmethod
    def _summary_table(self) -> pd.DataFrame: ...

    @abstractmethod
    def _diagnose(self) -> Convergence: ...

    @abstractmethod
    def _log_likelihood(self, which: np.ndarray) -> np.ndarray:
        """(chain, draw, row) for fitted rows, with their own latent variables integrated out."""

    @property
    @abstractmethod
    def _scored_draws(self) -> np.ndarray:
        """Where the draws of `_log_likelihood` are, in each chain of the posterior."""

    @abstractmethod
    def _replicate(
        self, chosen: np.ndarray, n: int, columns: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """(chain, draw, row, column): `n` new rows from each `chosen` one of the scored draws."""

    @abstractmethod
    def _yardstick(self, few: int) -> Yardstick:
        """For `tail_probability`."""

    @abstractmethod
    def _observed_variable(self) -> Any:
        """The variable of `model` that observes the table."""


def load(path: str | os.PathLike[str]) -> Any:
    """Read a fit that `save` wrote. The file holds only data, so reading it runs no code.

    Returns
    -------
    MixtureFit or FeatureFit

    Examples
    --------
    >>> import tempfile, thali
    >>> fit = thali.fit_mixture([1.1, 0.9, 1.3, 5.2, 4.9], draws=100, progressbar=False)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/fit.nc")
    ...     thali.load(f"{folder}/fit.nc").n_clusters == fit.n_clusters
    True
    """
    idata = storage.read(path)
    kind = idata.attrs.get("thali_fit")
    classes: list[Any] = [cls for cls in subclasses(Fit) if vars(cls).get("kind", "") == kind]
    if not classes:
        raise ValueError(f"{path} holds an unknown kind of fit, {kind!r}. Upgrade thali.")
    try:
        fit = classes[0](idata)
        fit.summary()
    except KeyError as error:
        raise ValueError(f"{path} is incomplete: it lacks {error}. Save the fit again.") from error
    return fit


def _short(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
