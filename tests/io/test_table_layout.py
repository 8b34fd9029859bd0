"""Synthetic files in the layouts of well-known public ones."""

import bz2
import gzip
import io
import lzma
import tracemalloc
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bcopt import limits, load_folder, load_table, read_scores, read_table

TABLE = pd.DataFrame({"len": [2.5, 3.5, 1.5], "kind": ["u", "v w", "u"], "cls": ["p", "q", "q"]})
CSV = TABLE.to_csv(index=False, lineterminator="\n")
ARFF = "@relation r\n@attribute a numeric\n@attribute k {u,v}\n@attribute c {p,q}\n@data\n"
ARFF += "1,u,p\n2,v,q\n"


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def zipped(data, *names):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name in names:
            archive.writestr(name, data)
    return stream.getvalue()


def column(save, cells):
    return read_table(save(pd.DataFrame({"a": cells, "b": "x"}).to_csv(index=False)))["a"].tolist()


@pytest.mark.parametrize(
    "content",
    [
        '"len" "kind" "cls"\n"1" 2.5 "u" "p"\n"2" 3.5 "v w" "q"\n"3" 1.5 "u" "q"\n',
        '"len","kind","cls"\n"1",2.5,"u","p"\n"2",3.5,"v w","q"\n"3",1.5,"u","q"\n',
        '  len   kind \tcls\n  2.5   u     p \n  3.5   "v w" q\n  1.5   u     q\n',
        "'len';'kind';'cls'\n2.5;'u';'p'\n3.5;'v w';'q'\n1.5;'u';'q'\n",
        "len,kind,cls\n2.5,u,p\n3.5,'v w',q\n1.5,u,q\n",
        '"len" , "kind" , "cls"\n2.5 , "u" , "p"\n\n3.5 , "v w" , "q"\n1.5 , "u" , "q"\n',
        f"# Made on Monday, by us, for you, with care\n# version 2\n{CSV}",
        "len\tkind\tcls\nc\td\td\n\t\tclass\n2.5\tu\tp\n3.5\tv w\tq\n1.5\tu\tq\n",
        "cls\tlen\tkind\tnote\np q\tc\td\ts\nclass\t\t\tmeta\n"
        "p\t2.5\tu\tx\nq\t3.5\tv w\ty\nq\t1.5\tu\tz\n",
        "len\tkind\tcls\nc\td\td\n\n2.5\tu\tp\n3.5\tv w\tq\n1.5\tu\tq\n",
    ],
)
def test_each_layout_gives_the_same_table(save, content):
    assert_frame_equal(read_table(save(content)), TABLE)


def test_row_names_that_say_something_are_not_dropped_in_silence(save):
    with pytest.warns(UserWarning, match="first column has no name"):
        table = read_table(save('"len" "cls"\n"Ann" 2.5 "p"\n"Bo" 3.5 "q"\n'))
    assert table.to_dict("list") == {"len": [2.5, 3.5], "cls": ["p", "q"]}


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("|a note\n25, low\n38, high\n", {"header": 0}, {"x0": [25, 38], "x1": ["low", "high"]}),
        ("A B\n2 3\n0 1\n1 2\n1 0\n", {}, {"A": ["0", "1", "1"], "B": ["1", "2", "0"]}),
        ("A,B\n2,2\n0,1\n1,0\n", {"header": 1}, {"A": [2, 0, 1], "B": [2, 1, 0]}),
        ('a,b\n"1,5",1.234\n', {"decimal": ","}, {"a": [1.5], "b": [1234]}),
        ('"a","b"\n"u"," "\n" "," "\n', {"columns": ["a"]}, {"a": ["u"]}),
        ("my town\nNew York\nRome\n", {}, {"my town": ["New York", "Rome"]}),
        ("a,b\nu,p\nv,q\nv,q\n", {}, {"a": list("uvv"), "b": list("pqq")}),
        ("name\nAnn Lee\nBo Chen\n", {}, {"name": ["Ann Lee", "Bo Chen"]}),
        ("my name\nAnn Lee\n", {"columns": ["my name"]}, {"my name": ["Ann Lee"]}),
        ("a,b\n'tis,x\n'07',y\n", {}, {"a": ["'tis", "'07'"], "b": ["x", "y"]}),
        ("a,b\n'u',x\n", {"labels": {"a": ["'u'"]}}, {"a": ["'u'"], "b": ["x"]}),
        ("a,b\nc,d\ns,t\ne,f\n", {}, {"a": ["c", "s", "e"], "b": ["d", "t", "f"]}),
        ('a,b\n5" tall,True\nx,False\n', {}, {"a": ['5" tall', "x"], "b": ["True", "False"]}),
    ],
)
def test_what_resembles_a_layout_is_told_from_it(save, content, options, expected):
    assert read_table(save(content), **options).to_dict("list") == expected


@pytest.mark.parametrize(
    "second_line",
    ["nominal,nominal,class", "d,d,d", "State of the sky,Wind speed,Did we go", "-,km/h,"],
)
def test_a_row_about_the_columns_is_refused(save, second_line):
    rows = "sun,low,yes\nrain,high,no\n" * 2
    with pytest.raises(ValueError, match=r"line 2 seems to describe.*--header 1"):
        load_table(save(f"sky,wind,go\n{second_line}\n{rows}"))


def test_arities_between_commas_are_refused(save):
    with pytest.raises(ValueError, match="line 2 seems to describe"):
        load_table(save("A,B,C\n2,2,2\n0,1,0\n1,0,1\n"))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{1000 + 37 * n}-{chr(65 + n % 26)}QZ" for n in range(40)],
        [f"PC {17000 + n}" if n % 5 == 0 else str(340000 + n) for n in range(40)],
        [f"C{500000 + n}" if n % 50 == 0 else str(500000 + n) for n in range(2000)],
        ["A/5 21171", "STON/O2. 3101282", "113803", "373450", "330877", "LINE"],
        [f"{n}{'ABC'[n % 3]}" for n in range(40)],
        [f"{1000 + n} {chr(65 + n % 26)}X" for n in range(40)],
        [f"C{n} C{n + 2}" if n % 9 == 0 else f"B{n}" for n in range(40)],
        [f"{n % 28 + 1:02}.{n % 12 + 1:02}.2020" for n in range(40)],
    ],
    ids=lambda cells: cells[0],
)
def test_codes_are_text(save, cells):
    assert column(save, cells) == cells


@pytest.mark.parametrize("slips", [["12O"], ["l2", "3.O"], ["about 5"], ["5kg"], ["<0.1"], ["$4"]])
def test_a_slip_among_measurements_is_still_refused(save, slips):
    with pytest.raises(ValueError, match="line 32, column 'a'"):
        column(save, [*(str(n + 0.5) for n in range(30)), *slips])


@pytest.mark.parametrize("form", ["{}kg", "{} years", "${}", "{}%", "{}.5V"])
def test_a_column_of_quantities_is_still_refused(save, form):
    with pytest.raises(ValueError, match="line 2, column 'a'"):
        column(save, [form.format(n) for n in range(30)])


def test_blank_charges_are_gaps_and_quoted_names_are_whole(save):
    table = read_table(save('Name,Total,Left\n"Lee, Ann ""Nan""",29.85,No\n"Chen, Bo", ,Yes\n'))
    assert table["Name"].tolist() == ['Lee, Ann "Nan"', "Chen, Bo"]
    np.testing.assert_array_equal(table["Total"], [29.85, np.nan])


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ("07,1.5,x", ["07", 1.5, "x"]),
        ('7,"1,234.5",x', [7, 1234.5, "x"]),
        ("\n,,\n7,1.5,x,,", [7, 1.5, "x"]),
        ('7,1.5,"x\ny"', [7, 1.5, "x\ny"]),
        ("7,1.5", "line 202 has 2 cells"),
        ("\n\n7", "line 204 has 1 cells"),
        ("\n,,\n\n7,1.5,x", [7, 1.5, "x"]),
        ("7,1.5,x,\n7,1.5", "line 203 has 2 cells"),
        ("7,1.5,x,y", "line 202 has 4 cells"),
        ("7,1.5,x,y\n7,1.5", "line 202 has 4 cells"),
        ('7,1.5,"x"y"', "line 202 is not valid CSV"),
        ('7,1.5,"x\n8,2.5,"y"', "line 202 is not valid CSV"),
        ("7,oops,x", "line 202, column 'b'"),
        ('\n\n7,"1,5",x', "line 204, column 'b'.*--decimal"),
        ("a,b,c", "line 202 repeats line 1"),
    ],
)
def test_rows_far_down_are_examined_like_the_first(save, late, expected):
    path = save("a,b,c\n" + "1,2.5,x\n" * 200 + late + "\n")
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            read_table(path)
    else:
        table = read_table(path)
        assert (len(table), repr(table.astype(object).iloc[-1].tolist())) == (201, repr(expected))


def test_a_decimal_comma_far_down_settles_the_points_above_it(save):
    table = read_table(save("a;b\n" + "1.234;5\n" * 200 + "2.000;0,5\n"))
    assert table.iloc[[0, -1]].to_dict("list") == {"a": [1234, 2000], "b": [5, 0.5]}


def test_every_digit_of_a_float_counts(save):
    values = np.random.default_rng(0).lognormal(0, 30, 500).tolist()
    assert column(save, list(map(repr, values))) == values


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{p,q}", "{ p, q} % low < 100"),
        ("1,u,p", "1,u,p % a note"),
        ("@attribute k ", "@attribute\tk\t"),
        ("@attribute k {u,v}", "@attribute k{u v}"),
        ("1,u,p", "1,u,p,"),
        ("1,u,p", "1\tu p"),
        ("1,u,p", "{0 1}"),
        ("@relation r", "% 50% of it\n@RELATION my table"),
        ("@data", "@inputs a, k\n@outputs c\n@data"),
        ("a numeric", "'it\\'s' integer[1,3]"),
    ],
)
def test_arff_as_it_is_published(save, old, new):
    table = read_table(save(ARFF.replace(old, new), "table.dat"))
    assert table.to_numpy().tolist() == [[1, "u", "p"], [2, "v", "q"]]


def test_arff_keeps_percent_signs_names_weights_and_honours_its_output(save):
    table = read_table(save(ARFF.replace("u,", "5%,").replace(",v", ",'a %'"), "table.arff"))
    assert table["k"].tolist() == ["5%", "a %"]
    assert load_table(save(ARFF.replace("@data", "@output k\n@data")))[1].tolist() == ["u", "v"]
    with pytest.raises(ValueError, match="line 7 gives its row a weight"):
        read_table(save(ARFF.replace("v,q", "v,q,{3}")))


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz", "zip"])
@pytest.mark.parametrize("form", ["csv", "arff", "parquet", "xlsx"])
def test_compressed_files_in_every_format(save, tmp_path, form, packing):
    plain = save({"arff": ARFF}.get(form, CSV), f"table.{form}")
    if form in ("parquet", "xlsx"):
        pytest.importorskip({"parquet": "pyarrow", "xlsx": "openpyxl"}[form])
        getattr(TABLE, {"parquet": "to_parquet", "xlsx": "to_excel"}[form])(plain, index=False)
    data, expected = plain.read_bytes(), read_table(plain)
    if packing == "zip":
        data = zipped(data, plain.name, f"__MACOSX/._{plain.name}")
    else:
        data = {"gz": gzip, "bz2": bz2, "xz": lzma}[packing].compress(data)
    assert_frame_equal(read_table(save(data, f"{plain.name}.{packing}")), expected)
    save(data, f"only.packed.{form}.{packing}")
    tables = load_folder(tmp_path)
    assert list(tables) == ["only.packed", "table"]
    assert_frame_equal(tables["only.packed"][0], expected.iloc[:, :-1])
    with pytest.raises(ValueError, match=rf"cannot be unpacked as \.{packing}"):
        read_table(save(data[:-20], f"cut.{form}.{packing}"))


def test_an_archive_of_several_tables_is_refused(save):
    with pytest.raises(ValueError, match=r"a\.csv.*b\.csv"):
        read_table(save(zipped(CSV, "a.csv", "b.csv"), "both.zip"))


def test_a_tie_between_encodings_goes_to_the_western_one(save):
    content = "ángulo;región\n" + "1,5;Ñuble\n2,5;Biobío\n" * 30
    assert read_table(save(content.encode("cp1252")))["región"][0] == "Ñuble"


@pytest.mark.parametrize("header", ["len,width", ",len,width"])
def test_a_first_column_of_labels_without_a_name_can_be_the_target(save, header):
    path = save(f"{header}\n" + "p,2.5,1\nq,3.5,4\np,1.5,2\n" * 3)
    X, y = load_table(path, target="Unnamed: 0")
    assert (list(X), y.tolist()) == (["len", "width"], list("pqp") * 3)
    assert list(read_table(path)) == ["Unnamed: 0", "len", "width"]
    with pytest.raises(ValueError, match="line 2 has 3 cells"):
        read_table(save("len,kind\n" + "2,5,p\n3,25,q\n1,5,p\n" * 3))


def test_large_integers_stay_exact(save):
    big = 2**53 + 1
    for rows in (f"{big},x\n,y\n", f"{big},x\n\n?,y\n"):
        assert read_table(save(f"a,b\n{rows}"))["a"].tolist() == [big, pd.NA]
    assert column(save, [2**63 + 1, 5]) == [2**63 + 1, 5]
    assert column(save, [10**25 + 1, 5]) == [str(10**25 + 1), "5"]


def test_arff_escapes_nulls_and_faults_beside_a_percent_sign(save):
    text = ARFF.replace("@attribute a ", r"@attribute 'o\'clock \%' ").replace("{u,v}", "string")
    table = read_table(save(text.replace("1,u", "<null>,'<null>'")))
    assert table.iloc[0].where(table.iloc[0].notna(), 0).to_dict() == {
        "o'clock %": 0,
        "k": "<null>",
        "c": "p",
    }
    with pytest.raises(ValueError, match=r"9%s.* line 7"):
        read_table(save(ARFF.replace("2,v", "2,9%s")))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.xz", "t.zip", "t.xlsx", "t.parquet"])
def test_a_file_past_the_unpacked_size_is_refused_before_it_is_held(save, monkeypatch, name):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 2**18)
    if name == "t.parquet":
        pytest.importorskip("pyarrow")
        data = pd.DataFrame({"a": np.zeros(2**19)}).to_parquet()
    elif name in ("t.zip", "t.xlsx"):
        pytest.importorskip("openpyxl")
        data = zipped(b"1\n" * 2**18, "t.csv")
    else:
        data = {"gz": gzip, "bz2": bz2, "xz": lzma}[name.split(".")[-1]].compress(
            b"1\n" * 2**18
        ) * 200
    path = save(data, name)
    tracemalloc.start()
    for read in (read_table, read_scores)[: 1 if name in ("t.xlsx", "t.parquet") else 2]:
        with pytest.raises(ValueError, match=r"limit of .* when unpacked"):
            read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_arities_are_recognised_above_missing_values(save):
    table = read_table(save("A B\n2 3\n0 1\n* 2\n1 ?\n1 0\n"))
    assert table.isna().sum().tolist() == [1, 1] and table.nunique().tolist() == [2, 3]


def test_a_star_is_missing_unless_it_is_a_rating(save):
    table = read_table(save("n,stars\n1.5,*\n*,**\n2.5,***\n"))
    assert table.fillna(0).to_dict("list") == {"n": [1.5, 0, 2.5], "stars": ["*", "**", "***"]}


@pytest.mark.parametrize("form", ["csv", "semicolons", "xlsx", "parquet", "arff"])
def test_a_marker_that_is_a_number_matches_it_in_every_format(tmp_path, form):
    table, path = pd.DataFrame({"a": [1.5, -99.0, 2.5], "b": [-99, 3, 4]}), tmp_path / f"t.{form}"
    if form == "arff":
        rows = table.to_csv(index=False, header=False)
        path.write_text(f"@relation t\n@attribute a real\n@attribute b real\n@data\n{rows}")
    elif form in ("xlsx", "parquet"):
        getattr(table, "to_excel" if form == "xlsx" else "to_parquet")(path, index=False)
    else:
        table.to_csv(path, index=False, **{} if form == "csv" else {"sep": ";", "decimal": ","})
    for marker in ("-99", "-99.0", -99):
        assert read_table(path, gaps=[marker]).fillna(0).to_numpy().tolist() == [
            [1.5, 0],
            [0, 3],
            [2.5, 4],
        ]


@pytest.mark.parametrize("seed", range(20))
def test_any_cells_that_the_csv_module_writes_come_back(save, seed):
    rng = np.random.default_rng(seed)
    pieces = ["a", "b c", ",", ";", '"', "\n", " ", "é", "\t"]
    cells = [
        [f"x{''.join(rng.choice(pieces, rng.integers(4)))}y" for _ in "uvw"] for _ in range(80)
    ]
    table, mark = pd.DataFrame(cells, columns=["u", "v\n(kg)", "w"]), ",;\t\x01"[seed % 4]
    text = table.assign(n=range(80)).to_csv(index=False, sep=mark)
    with warnings.catch_warnings(action="ignore"):  # of labels that look alike
        assert (
            read_table(save(text), delimiter=mark, header=1).iloc[:, :3].to_numpy().tolist()
            == cells
        )
    with pytest.raises(ValueError, match=f"line {text.count(chr(10)) + 1} has 2 cells"):
        read_table(save(f"{text}p{mark}q\n"), delimiter=mark, header=1)


def test_a_number_may_end_in_a_line_break_and_a_cell_may_be_long(save):
    table = read_table(save(f'n,t\n"1.5\n",{"g" * 200_000}\n2.5,h\n'))
    assert (table["n"].tolist(), table["t"].str.len().tolist()) == ([1.5, 2.5], [200_000, 1])
