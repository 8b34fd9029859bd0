"""Row weights, from the weights that a user gives to rows and to classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array

from bcopt.aliases import Array
from bcopt.data.spelling import unknown_label


@dataclass
class WeightRule:
    """What turns a user's weights into counts. The first fit fixes it for later rows."""

    scale: float  # multiplies `sample_weight`
    by_class: Array

    def counts(self, given: Array | None, labels: Array) -> Array:
        weights = self.by_class[labels]
        return weights if given is None else weights * (given * self.scale)

    @classmethod
    def learn(
        cls, given: Array | None, class_weight: Any, classes: Array, labels: Array, scale_up: bool
    ) -> "WeightRule":
        """With `scale_up`, positive weights that average under 1, as AdaBoost's do, average 1."""
        members = np.bincount(labels, given, len(classes))
        by_class = _class_weights(class_weight, classes, members)
        products = cls(1.0, by_class).counts(given, labels)
        if not products.any():
            raise ValueError("Every row has a weight of zero. At least one must be positive.")
        if not scale_up:
            return cls(1.0, by_class)
        scale = 1.0 if given is None else _to_mean_one(given)
        return cls(scale, by_class * (_to_mean_one(products) / scale))


def checked_sample_weight(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(sample_weight, dtype=float, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"X has {rows} rows, but sample_weight has the shape {weights.shape}.")
    if (negative := weights < 0).any():
        raise ValueError(
            f"Negative values in sample_weight, first in row {int(negative.argmax())}. "
            "A weight counts rows, so it is 0 or more."
        )
    return weights


def _to_mean_one(weights: Array) -> float:
    return max(float(np.count_nonzero(weights) / weights.sum()), 1.0)


def _class_weights(class_weight: Any, classes: Array, members: Array) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = members.sum() / max(np.count_nonzero(members), 1)
        return share / np.where(members > 0, members, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight is 'balanced' or a dict from class to weight, not {class_weight!r}."
        )
    labels = classes.tolist()
    # A fold may lack a class. But where a class also lacks a weight, a key is probably misspelt.
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise unknown_label(unknown[0], labels, "class in class_weight:")
    weights = np.array([class_weight.get(label, 1) for label in labels], dtype=float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must hold finite weights from 0, not {class_weight!r}.")
    return weights
