import matplotlib.pyplot as plt
import pytest

from bcopt import BayesNetClassifier, load_table


@pytest.fixture(scope="session")
def odd_table():
    """Iris, under names that HTML or matplotlib would read as markup."""
    X, y = load_table("iris")
    X = X.assign(extra=X.iloc[:, 0] * X.iloc[:, 1])
    X.columns = ["<script>document.title=1</script>", r"$\oops$", "_a", '"it\'s" &amp;', 7]
    labels = {"setosa": "=1+1", "versicolor": r"$\no$", "virginica": "<img src=x>"}
    return X, y.map(labels).rename("</title><b>")


@pytest.fixture(scope="session")
def odd_model(odd_table):
    return BayesNetClassifier("itcan").fit(*odd_table)


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")
