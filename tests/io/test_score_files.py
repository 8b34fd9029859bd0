import gzip

import numpy as np
import pandas as pd
import pytest

from bcopt import read_scores, write_scores

TEXT = "3\na 2\n-3.5 2 c b\n-5.0 0\nb 1\n-4.0 0\nc 1\n1e-07 1 b\n"
SCORES = {"a": {("c", "b"): -3.5, (): -5.0}, "b": {(): -4.0}, "c": {("b",): 1e-7}}


def test_the_format(tmp_path):
    write_scores(SCORES, tmp_path / "a.jkl.gz")
    assert gzip.decompress((tmp_path / "a.jkl.gz").read_bytes()).decode() == TEXT
    (tmp_path / "b.jkl").write_text("\n" + TEXT.replace(" ", "\t ").replace("\n", " \r\n\n"))
    assert repr(read_scores(tmp_path / "b.jkl")) == repr(SCORES)


@pytest.mark.parametrize("name", ["s.jkl", "s.jkl.gz", "s.bz2", "s.xz", "s.jkl.zip"])
def test_every_digit_and_letter_reads_back(tmp_path, name):
    scores = {"año": {("07",): np.float64(-1 / 3), (): -1e300}, "07": {(): np.int64(2)}}
    write_scores(scores, tmp_path / name)
    assert read_scores(tmp_path / name) == scores


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TEXT, "", "line 1 must give the number"),
        ("3\n", "a,b\n", "line 1 must give the number"),
        ("3\n", "4\n", "line 1 announces 4 variables, but 3"),
        ("3\n", "2\n", "line 7 follows the last"),
        ("a 2", "a 3", "line 5 must give a score"),
        ("a 2", "a 1", "line 4 must give a variable"),
        ("c 1\n", "c 2\n", "line 7 announces 2 .* ends after 1"),
        ("c 1\n", "a 1\n", "line 7: the variable 'a' is listed twice"),
        ("c 1\n", "\xff 1\n", "line 7: .*UTF-8"),
        ("2 c b", "3 c b", "line 3 must give a score"),
        ("-3.5", "-3,5", "line 3 must give a score"),
        ("-3.5", "nan", "line 3: the score"),
        ("2 c b", "2 c d", "line 3: the parent 'd'"),
        ("2 c b", "2 c a", "line 3: 'a' is among its own parents"),
        ("2 c b", "2 c c", "line 3: .* a parent twice"),
        ("-5.0 0", "-5.0 2 b c", "line 4: .* listed twice"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(tmp_path, old, new, message):
    (tmp_path / "s.jkl").write_text(TEXT.replace(old, new, 1), encoding="latin-1")
    with pytest.raises(ValueError, match=rf"s\.jkl: {message}"):
        read_scores(tmp_path / "s.jkl")


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({}, "no scores"),
        ({"a b": {(): 0}}, "'a b'.*Rename"),
        ({"": {(): 0}}, "Rename"),
        ({1: {(): 0}, "1": {(): 0}}, "spelled alike"),
        ({"a": {}}, "no parent set"),
        ({"a": {"b": 0}, "b": {(): 0}}, "tuple of names"),
        ({"a": {("b",): 0}}, "'b' has no scores"),
        ({"a": {(): -np.inf}}, "-inf"),
    ],
)
def test_what_would_not_read_back_is_not_written(tmp_path, scores, message):
    with pytest.raises(ValueError, match=message):
        write_scores(scores, tmp_path / "s.jkl")
    assert not list(tmp_path.iterdir())


def test_the_benchmark_files_have_their_published_sizes(shared, tmp_path):
    for row in pd.read_csv(shared / "exact" / "instances.csv").itertuples():
        scores = read_scores(shared / "exact" / "scores" / f"{row.instance}.jkl.gz")
        assert (len(scores), sum(map(len, scores.values()))) == (row.variables, row.kept_sets)
    write_scores(scores, tmp_path / "again.jkl")
    assert read_scores(tmp_path / "again.jkl") == scores


def test_comments_are_skipped_and_a_name_may_start_as_one_does(tmp_path):
    text = "# by hand\n2 # nodes\n#legs 1\n#a note\n-1.5 1 b # the best\n# 2\nb 1\n-4 1 #legs\n"
    (tmp_path / "a.jkl").write_text(text)
    assert read_scores(tmp_path / "a.jkl") == {"#legs": {("b",): -1.5}, "b": {("#legs",): -4}}
