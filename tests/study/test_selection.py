import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

from bcopt.study import DropCorrelated, top_attributes


def test_a_dropped_attribute_drops_no_other():
    u, v = np.random.default_rng(0).normal(size=(2, 500))
    # Each is at 30 degrees to the next: correlations of 0.87, and 0.5 between the ends.
    X = np.column_stack([np.cos(a) * u + np.sin(a) * v for a in np.radians([0, 210, 60])])
    np.testing.assert_array_equal(DropCorrelated().fit_transform(X), X[:, [0, 2]])
    assert DropCorrelated(0.95).fit(X).get_support().all()
    with pytest.raises(ValueError, match="threshold"):
        DropCorrelated(80).fit(X)


def test_top_attributes_are_the_forests():
    X, y = load_wine(return_X_y=True, as_frame=True)
    importance = RandomForestClassifier(10, random_state=0).fit(X, y).feature_importances_
    kept = top_attributes(4, trees=10, random_state=0).fit_transform(X, y)
    assert set(kept) == set(X.columns[np.argsort(importance)[-4:]])


def test_a_pipeline_keeps_names_dtypes_and_missing_values():
    X, y = load_iris(return_X_y=True, as_frame=True)
    X = X.assign(kind=y.map({0: "a", 1: "b"}), code=y.astype("category"), flat=1, empty=np.nan)
    X.iloc[0, :4] = np.nan
    steps = clone(make_pipeline(DropCorrelated(), top_attributes(99, trees=3)))
    expected = X.drop(columns=["petal length (cm)", "petal width (cm)"])
    assert_frame_equal(steps.fit(X, y).transform(X), expected)
    assert list(steps.get_feature_names_out()) == list(expected)
