from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy.io.arff import loadarff

from bcopt.io.datasets import load_folder
from bcopt.io.tables import read_table

TABLE = pd.DataFrame(
    {
        "edad (años)": [31, 45, 27, 60],
        "presión": [1.5, np.nan, -0.25, 1234.5],
        "código": ["07", "12", "07", "30"],
        "región": ["Ñandú", "None", "(0, 2]", np.nan],
    }
)
CSV = TABLE.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


SAVED = {
    "plain": CSV,
    "bom-crlf": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CSV.replace("\n", "\r"),
    "semicolons": TABLE.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
    "utf16-tabs": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "title": f"Visits,,,\n,,,\n{CSV},,,\n\n",
    "sep-line": f"sep=,\n{CSV}",
    "spaces": TABLE.to_csv(index=False, sep="|", na_rep="?").replace("|", " | "),
    "quoted": TABLE.to_csv(index=False, quoting=1, na_rep="NA"),
    "trailing-delimiter": CSV.replace("\n", ",\n"),
    "thousands": CSV.replace("1234.5", '"1,234.5"').replace("-", "−"),
    "no-break-space": CSV.replace("(0, 2]", "(0,\u00a02]").replace("1234.5", "1\u00a0234.5"),
    "decomposed": CSV.replace("ñ", "n\u0303").replace("ú", "u\u0301"),
}


@pytest.mark.parametrize("form", SAVED)
def test_each_way_of_saving_gives_the_same_table(read, form):
    assert_frame_equal(read(SAVED[form]), TABLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "two columns are named 'a'"),
        ("a,,c\n1,2,3\n", "column 2 has no name"),
        ("a,b\n1,2\n3\n4,5\n", "line 3 has 1 cells"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3 is not valid CSV"),
        ("a,b\nx,y\na,b\nz,w\n", "line 3 repeats line 1"),
        ("5.1,3.5,yes\n4.9,3.0,no\n", "--header 0"),
        ("a;b\n1.234;x\n2.500;y\n", "line 2, column 'a'.*--decimal"),
        ('a,b\n"1,234",x\n12,y\n', "line 2, column 'a'.*--decimal"),
        ("a;b\n1,5;2,5\n3,5;4.5\n", "line 3, column 'b'.*--decimal"),
        ("a,b\n1,x\0y\n", "line 2 holds a NUL|--encoding"),
        ('a,b\n1.5,"x\ny"\n\n2.5,y\noops,z\n', "line 6, column 'a': 'oops'.*--categorical"),
        ("a,b\n" + "".join(f"{n},x\nlost,y\n" for n in range(30)), "'lost' is not a number"),
        ("a,b\n" + "".join(f"{n} kg,x\n" for n in range(30)), "'0 kg' is not a number"),
        (bytes(range(256)), "--encoding"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a;b\n1.234;x\n", {"decimal": ","}, {"a": [1234], "b": ["x"]}),
        ("a;b\n1.234;x\n", {"decimal": "."}, {"a": [1.234], "b": ["x"]}),
        ("a;b\n1.234;0,5\n", {}, {"a": [1234], "b": [0.5]}),
        ("a,b\n1.234,x\n", {}, {"a": [1.234], "b": ["x"]}),
        ("w, kg;h, cm;c\n1,5;2,5;x\n", {}, {"w, kg": [1.5], "h, cm": [2.5], "c": ["x"]}),
        ("0,1\n1,2\n", {"columns": ["1", "0"]}, {"1": [2], "0": [1]}),
        ("KG,b\n1,2\n", {"columns": ["kg"]}, {"kg": [1]}),
        ("a\n1\n2\n", {}, {"a": [1, 2]}),
        ("7,3,class\n3,7,x\n", {}, {"7": [3], "3": [7], "class": ["x"]}),
        ("5.1,yes\n", {"header": 0}, {"x0": [5.1], "x1": ["yes"]}),
        ("by,me\na,b\n1,2\n", {"header": 2}, {"a": [1], "b": [2]}),
        ("a b\n1 2\n", {"delimiter": " "}, {"a": [1], "b": [2]}),
        ("a,b\n1,ж\n".encode("koi8-r"), {"encoding": "koi8-r"}, {"a": [1], "b": ["ж"]}),
        ("a,b\n1.50,2\n", {"categorical": ["a"]}, {"a": ["1.50"], "b": [2]}),
        ("a,b\n1.50,2\n", {"categorical": "all", "numeric": ["b"]}, {"a": ["1.50"], "b": [2]}),
        ("a,b\n007,x\n", {"numeric": ["a"]}, {"a": [7], "b": ["x"]}),
        ("a,b\n1,NA\n", {"gaps": []}, {"a": [1], "b": ["NA"]}),
        ("a\n" + "2\n3\n5more\n" * 2, {}, {"a": ["2", "3", "5more"] * 2}),
    ],
)
def test_options_and_context_settle_the_reading(read, content, options, expected):
    assert read(content, **options).to_dict("list") == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical": ["Region"]}, "nearest is 'región'"),
        ({"columns": ["Regio"]}, "nearest is 'región'"),
        ({"labels": {"Region": []}}, "nearest is 'región'"),
        ({"categorical": ["código"], "numeric": ["código"]}, "--numeric"),
        ({"numeric": ["región"]}, "line 2, column 'región'"),
        ({"encoding": "ascii"}, "--encoding"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"delimiter": ";;"}, "--delimiter"),
        ({"decimal": ";"}, "--decimal"),
        ({"decimal": ","}, "line 2, column 'presión'.*--decimal"),
        ({"header": 99}, "--header"),
    ],
)
def test_a_wrong_option_is_named(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(CSV, **options)


@pytest.mark.parametrize(
    ("content", "message", "columns"),
    [
        ("a,b\n1,Yes\n2,yes\n", "'Yes' and 'yes'", ["a", "b"]),
        ("a,b\n1,x\n2,x.\n", "'x' and 'x.'", ["a", "b"]),
        (",a,b\n0,1,x\n1,2,y\n", "first column has no name", ["a", "b"]),
        ("a\n" + "".join(f"{n:03}\n" for n in range(30)), "30 categories", ["a"]),
        ("город,класс\nМосква,да\nКазань,нет\n".encode("cp1251"), "guess", ["город", "класс"]),
    ],
)
def test_a_doubtful_reading_is_named_in_a_warning(read, content, message, columns):
    with pytest.warns(UserWarning, match=message):
        assert list(read(content)) == columns


def test_columns_that_are_not_asked_for_are_not_examined(read):
    content = "x,x,,note,b,a\n1,1,1,1.5,1,2\n1,1,1,oops,2,3\n"
    table = read(content, columns=["a", "b"], categorical=["b"], numeric=["a"])
    assert list(table.to_dict("list").items()) == [("a", [2, 3]), ("b", ["1", "2"])]


@pytest.mark.parametrize("form", ["csv", "semicolons", "xlsx", "parquet"])
def test_known_labels_come_back_with_their_types(tmp_path, form):
    labels = {
        "code": ["07", "7", "None"],
        "region": ["NA", " south "],
        "doors": [2, 4],
        "dose": [0.5, 1.0],
        "smoker": [False, True],
    }
    rows = [
        ["07", "NA", 2, 0.5, True, 1.5],
        ["None", " south ", None, 1.0, False, 2.5],
        ["7", "new", 4, None, None, 3.5],
    ]
    saved = pd.DataFrame(rows, columns=[*labels, "kg"]).assign(extra="x").iloc[:, ::-1]
    path = tmp_path / f"new.{form}"
    if form == "xlsx":
        saved.to_excel(path, index=False, engine=pytest.importorskip("openpyxl").__name__)
    elif form == "parquet":
        saved.to_parquet(path, engine=pytest.importorskip("pyarrow").__name__)
    else:
        saved.to_csv(path, index=False, **{} if form == "csv" else {"sep": ";", "decimal": ","})
    table = read_table(path, columns=[*labels, "kg"], labels=labels, numeric="all")
    assert repr(table.to_numpy().tolist()) == repr(rows)


def test_a_cell_that_is_like_one_known_label_becomes_it(read):
    table = read("a,b\nTRUE,yes\nfalse,?\n", labels={"a": [True, False], "b": ["Yes", "No"]})
    assert table.to_dict("list") == {"a": [True, False], "b": ["Yes", None]}
    table = read("a;b\n1,0;ab\n1,000;AB\n", labels={"a": [1], "b": ["Ab", "AB"]}, gaps=["ab"])
    assert table.to_dict("list") == {"a": [1, "1,000"], "b": [None, "AB"]}


def test_excel(tmp_path):
    pytest.importorskip("openpyxl")
    path = tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        TABLE.to_excel(book, sheet_name="visits", index=False, startrow=2, startcol=1)
        pd.DataFrame({"a": [1.234, 2.5, "oops"], "b": 1}).to_excel(
            book, sheet_name="bad", index=False
        )
    assert_frame_equal(read_table(path, sheet="visits"), TABLE)
    assert_frame_equal(read_table(path, sheet="visits", decimal=","), TABLE)
    with pytest.raises(ValueError, match=r"'visits', 'bad'.*--sheet"):
        read_table(path)
    with pytest.raises(ValueError, match="line 4, column 'a'"):
        read_table(path, sheet="bad")


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    path = tmp_path / "table.parquet"
    TABLE.to_parquet(path)
    assert_frame_equal(read_table(path).fillna(np.nan), TABLE)
    pd.DataFrame({"a": [1.0, None], "b": ["07", "8"], "c": [Decimal("1.5")] * 2}).to_parquet(path)
    expected = pd.DataFrame({"a": pd.Categorical(["1", np.nan]), "b": [7, 8], "c": [1.5, 1.5]})
    assert_frame_equal(read_table(path, categorical=["a"], numeric=["b"]), expected)


def test_arff(read):
    table = read(
        "% A comment\r\n@RELATION r\r\n@attribute 'an integer size' integer [1,10]\r\n"
        "@attribute day date 'yyyy-MM-dd'\r\n@attribute kind {07, 'Ñandú, real', NA}\r\n@data\r\n"
        "1.5,2020-01-01,07\r\n?,2020-01-02,'Ñandú, real'\r\n3,2020-01-03,NA\r\n",
        "table.arff",
    )
    np.testing.assert_array_equal(table["an integer size"], [1.5, np.nan, 3])
    assert table["kind"].dtype == "category"
    assert table["kind"].tolist() == ["07", "Ñandú, real", "NA"]


@pytest.mark.parametrize(
    ("suffix", "needs"),
    [("arff", "arff"), ("xlsx", "openpyxl"), ("parquet", "pyarrow"), ("xls", "python_calamine")],
)
def test_a_file_in_another_format_than_its_name_is_refused(read, suffix, needs):
    pytest.importorskip(needs)
    with pytest.raises(ValueError, match=rf"table\.{suffix}: .* not "):
        read(CSV, f"table.{suffix}")


def test_the_clinic_files_hold_one_table(shared):
    expected = pd.read_csv(shared / "files" / "clinic.csv")
    for path in (shared / "files").glob("clinic*"):
        assert_frame_equal(read_table(path), expected, check_exact=True, obj=path.name)


def test_published_arff_files_agree_with_scipy(shared):
    for path in (shared / "data" / "arff").glob("*.arff"):
        data, declared = loadarff(path)
        table = read_table(path)
        for (name, cells), theirs in zip(table.items(), declared.names(), strict=True):
            if declared[theirs][0] == "nominal":
                labels = [label.decode().strip("'") for label in data[theirs]]
                assert cells.cat.add_categories("?").fillna("?").tolist() == labels, name
            else:
                np.testing.assert_array_equal(cells, data[theirs])


def test_the_uci_folder_agrees_with_pandas(shared, uci):
    tables = load_folder(shared / "data")
    assert len(tables) == 42
    for name, (X, y) in tables.items():
        expected_X, expected_y = uci(name)
        assert_frame_equal(X.astype(object), expected_X.astype(object), check_exact=True, obj=name)
        assert_series_equal(y, expected_y, obj=name)


def test_a_stored_number_is_that_number_whatever_its_neighbours_hold(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [["rate", "load"], [4.875, "1.250"], ["0,5", 2.125], [None, "3,75"]]:
        book.active.append(row)
    book.active["A4"].number_format = "0.0"  # an empty cell with a style is no formula
    book.create_sheet("Read me").append(["A note is no table."])
    book.save(path := tmp_path / "book.xlsx")
    expected = pd.DataFrame({"rate": [4.875, 0.5, np.nan], "load": [1250, 2.125, 3.75]})
    assert_frame_equal(read_table(path), expected)
    book.active["A4"] = "=A2+1"
    book.save(path)
    with pytest.raises(ValueError, match="cell A4 holds a formula"):
        read_table(path)
    path.write_bytes(path.read_bytes().replace(b"sheet1.xml", b"sheet9.xml", 1))
    with pytest.raises(ValueError, match=r"book\.xlsx: it is not a readable"):
        read_table(path)


def test_a_legacy_workbook():
    """The file is synthetic, and was written by xlwt 1.3."""
    pytest.importorskip("python_calamine")
    table = read_table(Path(__file__).parents[1] / "fixtures" / "harvest.xls")
    assert table.fillna(-1).to_dict("list") == {
        "bin": ["03", "11"],
        "tonnes": [1.125, -1],
        "crates": [40, 52],
        "picked": ["2024-03-01 00:00:00", "2024-03-02 00:00:00"],
        "organic": ["True", "False"],
    }


def test_parquet_keeps_a_named_index_and_large_integers(tmp_path):
    pytest.importorskip("pyarrow")
    table = pd.DataFrame({"site": ["u", "v"], "lot": pd.array([2**60 + 1, None])})
    table.set_index("site").to_parquet(tmp_path / "t.parquet")
    assert_frame_equal(read_table(tmp_path / "t.parquet"), table)
    assert read_table(tmp_path / "t.parquet", categorical="all")["lot"][0] == str(2**60 + 1)


def test_a_workbooks_hidden_sheet_errors_and_far_cells(tmp_path):
    book, path = pytest.importorskip("openpyxl").Workbook(), tmp_path / "book.xlsx"
    book.active.sheet_state, shown = "hidden", book.create_sheet("shown")
    for row in [["k", "v"], ["p", 1.5], ["q", 2.5]]:
        book["Sheet"].append(row[::-1])
        shown.append(row)
    book.active = 1
    book.save(path)
    assert (list(read_table(path)), list(read_table(path, sheet="Sheet"))) == (
        ["k", "v"],
        ["v", "k"],
    )
    shown.append(["r", "#DIV/0!"])
    book.save(path)
    with pytest.raises(ValueError, match="line 4, column 'v': '#DIV/0!'"):
        read_table(path)
    shown["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(ValueError, match="limit"):
        read_table(path)


def test_parquet_keeps_categories_of_numbers_and_long_decimal_codes(tmp_path):
    pytest.importorskip("pyarrow")
    grade, codes = pd.Categorical([3, None, 1], ordered=True), [str(10**19 + n) for n in range(3)]
    pd.DataFrame({"grade": grade, "code": map(Decimal, codes)}).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert (table["grade"].cat.categories.tolist(), table["grade"].cat.ordered) == ([1, 3], True)
    assert table["code"].tolist() == codes
