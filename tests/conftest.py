import json
import signal
from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(__file__).parents[2] / "shared"

# A shell starts a background job with Ctrl-C ignored, and several tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
        # As plain text, codes such as "1" and "2" would be read as numbers.
        codes = [name for name in text if table[name].str.contains(r"\d").any()]
        X = table.astype(dict.fromkeys(codes, "category")).drop(columns="class")
        return X, table["class"]

    return load
