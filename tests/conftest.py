import json
from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference material beside the checkout, which users do not have."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference material in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def reference(shared):
    return json.loads((shared / "reference" / "values.json").read_text())


@pytest.fixture(scope="session")
def uci(shared):
    """Load a UCI table by name, as X and y."""
    index = json.loads((shared / "data" / "index.json").read_text())

    def load(name):
        text = dict.fromkeys([*index[name]["categorical"], "class"], str)
        table = pd.read_csv(
            shared / "data" / f"{name}.csv", dtype=text, keep_default_na=False, na_values=[""]
        )
        return table.drop(columns="class"), table["class"]

    return load
