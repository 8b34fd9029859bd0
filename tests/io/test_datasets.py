import json

import numpy as np
import pytest
from sklearn.datasets import load_wine

from bcopt.io.datasets import load_folder, load_table


def test_load_table_keeps_the_target_as_labels(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("grade,b,c\n1,2,3\n4,5,6\n")
    X, y = load_table(path)
    assert (X.to_dict("list"), y.tolist()) == ({"grade": [1, 4], "b": [2, 5]}, ["3", "6"])
    X, y = load_table(path, "grade", categorical=["b"])
    assert (X.to_dict("list"), y.tolist()) == ({"b": ["2", "5"], "c": [3, 6]}, ["1", "4"])
    for options in [{}, {"categorical": "all"}]:
        with pytest.raises(ValueError, match="nearest is 'grade'"):
            load_table(path, "Grades", **options)
    with pytest.raises(FileNotFoundError, match="breast_cancer"):
        load_table("irises")


def test_bundled_tables():
    X, y = load_table("wine")
    np.testing.assert_array_equal(X, load_wine().data)
    assert (y.name, y.tolist()) == ("class", [f"class_{n}" for n in load_wine().target])
    X, y = load_table("digits", categorical=["pixel_0_2"])
    assert (X["pixel_0_2"][0], X["pixel_0_3"][0], y[0]) == ("5", 13, "0")


def test_load_folder_honours_its_index(tmp_path):
    with pytest.raises(ValueError, match="no table"):
        load_folder(tmp_path)
    for name in ["listed.csv", "other.csv", "notes.md", "._listed.csv"]:
        (tmp_path / name).write_text("a,b,c,class\n1,07,NA,x\n")
    (tmp_path / "index.json").write_text(json.dumps({"listed": {"categorical": ["a", "c"]}}))
    tables = load_folder(tmp_path)
    assert list(tables) == ["listed", "other"]
    assert tables["listed"][0].loc[0].tolist() == ["1", 7, "NA"]
    assert tables["other"][0].loc[0].dropna().tolist() == [1, "07"]
    (tmp_path / "index.json").write_text("[]")
    with pytest.raises(ValueError, match=r"index\.json must have the form"):
        load_folder(tmp_path)
