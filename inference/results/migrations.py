"""From each earlier format of a saved fit to the next. Every answer stays as it was."""

import json
from typing import Any

import numpy as np


def from_1_to_2(idata: Any) -> None:
    """Notes gain a kind, and a mixture names its family where it had a structure and tails."""
    notes = json.loads(idata.attrs["thali_notes"])
    idata.attrs["thali_notes"] = json.dumps([{"text": text, "kind": "other"} for text in notes])
    if idata.attrs["thali_fit"] != "mixture":
        return
    group = idata["components"].to_dataset()
    tails, group = group["tails"].values.ravel(), group.drop_vars("tails")
    if student := np.isfinite(tails).all():
        group["tails"] = "component", tails.repeat(group["sizes"].values.ravel())
    if "held" not in group:  # the rows in each component, by which clusters pool them
        group["held"] = group["weights"] * idata["point_estimate"].sizes["row"]
    columns = list(range(group["means"].shape[1]))
    fields = {"columns": columns, "covariance": group.attrs.pop("covariance")}
    family = {"class": "StudentT" if student else "Gaussian", "fields": fields}
    idata["components"] = group.assign_attrs(families=json.dumps([family]))
    estimate = idata["point_estimate"]
    estimate.attrs.update(count=int(estimate["labels"].max()) + 1, classified=0)


MIGRATIONS = {1: from_1_to_2}
