"""The error that merging the centres of a kernel density makes."""

from unittest.mock import patch

import numpy as np
from sklearn.model_selection import train_test_split

from bcopt import BayesNetClassifier
from bcopt.data.dataset import Dataset
from bcopt.network import densities as kernel
from bcopt.network.generative import Choice, fit_network


def merging_error(density, X, y):
    """Fit one structure's factors with and without merging, and compare them on held-out rows.

    The log-density is each factor's, in the row's own class. The posterior's error is the
    largest over the classes.
    """
    X, held_out, y, truth = train_test_split(X, y, test_size=1000, random_state=0)
    model = BayesNetClassifier(density=density).fit(X, y)
    own = np.arange(len(truth)), model.classes_.searchsorted(truth)
    (fitted,) = model._fits
    rows, merged = fitted.encode(held_out), fitted.networks[0]
    data = Dataset.from_table(X, y, density=density)
    with patch.object(kernel, "MAX_CENTRES", np.inf):
        arcs = data._nodes.adjacency(model.solution_.arcs)
        exact = fit_network(data._counts, data._settings, arcs, Choice(density))

    def evaluate(network):
        densities = np.array([term.values[own] for term in network.terms(rows)])
        scores = network.log_scores(rows)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return densities, odds / odds.sum(axis=1, keepdims=True)

    (densities, posterior), (exact_densities, exact_posterior) = evaluate(merged), evaluate(exact)
    errors = np.abs(densities - exact_densities), np.abs(posterior - exact_posterior).max(axis=1)
    summary = [x for error in errors for x in (error.mean(), np.quantile(error, 0.99), error.max())]
    changed = (posterior.argmax(axis=1) != exact_posterior.argmax(axis=1)).sum()
    losses = [-np.log(p[own].clip(1e-15)).mean() for p in (posterior, exact_posterior)]
    return {"errors": [*summary, changed, *losses]}
