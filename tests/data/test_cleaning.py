"""Tables as people keep them give the result of the clean table. All are synthetic."""

import warnings

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bcopt
from bcopt import BayesNetClassifier, BayesNetEnsemble, Dataset, load_table, read_table

ROWS = 120
RNG = np.random.default_rng(7)
Y = pd.Series(np.sort(RNG.choice(["dry", "ripe", "sour"], ROWS)), name="state")
CODES = pd.factorize(Y)[0]
X = pd.DataFrame(
    {
        "plot": np.where(RNG.random(ROWS) < 0.2 + 0.3 * CODES, "East", "West"),
        "sugar": RNG.normal(18 + 2 * CODES).round(2),
        "bunches": RNG.integers(20, 60, ROWS) + 9 * CODES,
    }
)
NAMES = [f"vine {n:03}/{'abc'[n % 3]}" for n in RNG.permutation(ROWS)]


@pytest.fixture(scope="module")
def clean():
    return BayesNetClassifier().fit(X, Y).predict_proba(X)


@pytest.fixture
def sheet(tmp_path):
    def sheet(table, *last_lines):
        path = tmp_path / "sheet.csv"
        path.write_text(table.to_csv(index=False) + "".join(f"{line}\n" for line in last_lines))
        return path

    return sheet


def once(match, call, *arguments, **named):
    with pytest.warns(UserWarning, match=match) as said:
        result = call(*arguments, **named)
    assert len(said) == 1
    return result


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("id", RNG.permutation(ROWS)),
        ("VineID", 7 * np.arange(ROWS) + 1000.0),
        ("Unnamed: 0", np.arange(ROWS)),
        ("row_number", np.arange(ROWS).astype(str)),
        ("vine", NAMES),
        ("vine", pd.Categorical(NAMES[:-6] + NAMES[:6])),
        ("remark", [name if n % 4 == 0 else None for n, name in enumerate(NAMES)]),
        ("phone", [f"+44 20 7946 {n:04}" for n in range(ROWS)]),
        ("order", [f"#{1000 + n}" for n in range(ROWS)]),
        ("state", Y),
        ("State", CODES),
    ],
)
def test_a_column_that_names_rows_or_is_the_target_is_left_out(name, cells, clean, tmp_path):
    table = pd.concat([pd.Series(cells, name=name), X], axis=1)
    model = once(f"{name!r}.*left out.*keep", BayesNetClassifier().fit, table, Y)
    assert name not in model.selected_features_
    bcopt.save(model, tmp_path / "m.json")
    assert "vine 0" not in (tmp_path / "m.json").read_text()
    for rows in (table, X, table.iloc[:, [1, 2, 3, 0]]):
        assert bcopt.load(tmp_path / "m.json").predict_proba(rows) == pytest.approx(clean)
    assert name in once("left out", Dataset.from_table, table, Y).constants
    for keep in ([name], "all"):
        assert not Dataset.from_table(table, Y, keep=keep).constants


def test_an_ensemble_says_it_once_and_can_be_overruled():
    table = X.assign(id=range(ROWS))
    assert "id" not in once("'id'", BayesNetEnsemble(2).fit, table, Y).selected_features_
    assert "id" in BayesNetEnsemble(1, keep=["id"]).fit(table, Y).selected_features_


def test_copies_of_a_record_do_not_hide_its_name():
    weights, table = np.arange(ROWS) % 4 + 1, X.assign(vine=NAMES)
    rows = np.repeat(np.arange(ROWS), weights)
    assert once("'vine'", Dataset.from_table, table, Y, sample_weight=weights).constants
    assert once("'vine'", Dataset.from_table, table.iloc[rows], Y.iloc[rows]).constants


@pytest.mark.parametrize(
    ("table", "weights"),
    [
        (X.assign(place=RNG.permutation(ROWS)), None),
        (X.assign(grower_id=np.arange(ROWS) // 4), None),
        (X.assign(index=RNG.random(ROWS)), None),
        (X.assign(grower=[f"g{n // 2}" for n in range(ROWS)]), None),
        (X.assign(state=X["plot"]), None),
        (X.assign(verdict=Y), None),
        (X.assign(band=[f"({n % 30}, {n % 30 + 1}]" for n in range(ROWS)]), None),
        (pd.DataFrame({"id": range(ROWS)}), None),
        (pd.DataFrame({"variety": NAMES}).iloc[np.arange(ROWS) % 12 * 10], None),
    ],
)
def test_a_useful_column_stays(table, weights):
    assert not Dataset.from_table(table, Y, sample_weight=weights).constants


def test_other_extra_or_absent_columns_are_still_refused():
    model = BayesNetClassifier().fit(X, Y)
    for rows in (X.assign(acid=X.sugar / 3), X.drop(columns="plot")):
        with pytest.raises(ValueError, match="feature names"):
            model.predict(rows)


@pytest.mark.parametrize(
    "spell",
    [str, " {} ".format, lambda x: str(x).replace(".", ","), lambda x: x if x > 40 else str(x)],
)
def test_numbers_held_as_text_are_numbers(spell):
    numbers = X.assign(sugar=X.sugar.mask(X.index % 9 == 0))
    text = X.assign(
        sugar=X.sugar.map(spell).mask(X.index % 9 == 0, "?"), bunches=X.bunches.map(spell)
    )
    expected = BayesNetClassifier().fit(numbers, Y).predict_proba(numbers)
    model = BayesNetClassifier().fit(text, Y)
    for rows in (text, numbers):
        assert model.predict_proba(rows) == pytest.approx(expected)
    assert model.predict_proba(text[:1]) == pytest.approx(expected[:1])


def test_a_new_row_that_does_not_show_its_decimal_mark():
    grams = pd.DataFrame({"g": 1000 + 900.5 * CODES})
    model = BayesNetClassifier(density="discrete").fit(grams, Y)
    assert model.predict(pd.DataFrame({"g": ["2.801"]})).tolist() == ["sour"]


def test_a_stray_word_is_named_and_codes_stay_codes():
    with pytest.raises(ValueError, match=r"row 5, column 'sugar': 'lost'.*categorical"):
        Dataset.from_table(X.assign(sugar=X.sugar.astype(str).mask(X.index == 5, "lost")), Y)
    digits = (X.bunches % 12).astype(str)
    for cells, categorical in [
        (digits.str.zfill(2), "auto"),
        (digits.astype("category"), "auto"),
        (digits, ["bin"]),
    ]:
        model = BayesNetClassifier(categorical=categorical).fit(cells.to_frame("bin"), Y)
        assert set(model.network_.table("bin").columns) == set(cells)


def test_what_a_file_declares_as_labels_stays_so_in_a_fit(sheet):
    table, y = load_table(sheet(X.join(Y)), categorical=["bunches"])
    assert "45" in BayesNetClassifier().fit(table, y).network_.table("bunches").columns


def test_new_rows_match_the_one_category_that_they_are_like(clean):
    model = BayesNetClassifier().fit(X, Y)
    assert model.predict_proba(X.assign(plot=X["plot"].str.lower() + " ")) == pytest.approx(clean)
    alleles = pd.DataFrame({"gene": np.array(["BB", "Bb", "bb"])[CODES]})
    model = once("look alike", BayesNetClassifier().fit, alleles, Y)
    rows = pd.DataFrame({"gene": [" Bb", "Bb", "bB", None]})
    spaced, exact, doubtful, unobserved = model.predict_proba(rows).tolist()
    assert spaced == exact != doubtful == unobserved


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Nr.", np.arange(ROWS) + 1),
        ("entry", np.arange(ROWS)[::-1]),
        ("ticket", np.delete(np.arange(ROWS + 3), [4, 50, 51]) + 40_001),
    ],
)
def test_a_counter_in_a_file_is_left_out(sheet, name, cells, clean):
    table = X.assign(**{name: cells})
    found = once(f"{name!r} counts the rows", load_table, path := sheet(table.join(Y)))
    assert BayesNetClassifier().fit(*found).predict_proba(table) == pytest.approx(clean)
    assert_frame_equal(load_table(path, keep=[name])[0], table)


@pytest.mark.parametrize(
    "table",
    [
        X.assign(**{"Dose (mg)": range(ROWS)}),
        X.assign(days_since_bloom=range(1, ROWS + 1)),
        X.assign(vintage=range(1890, 1890 + ROWS)),
        X.assign(load=range(0, 5 * ROWS, 5)),
        X.assign(place=RNG.permutation(ROWS)),
        pd.DataFrame({"entry": range(ROWS)}),
    ],
)
def test_a_quantity_in_order_stays(sheet, table):
    assert_frame_equal(load_table(sheet(table.join(Y)))[0], table)


def test_a_class_gets_its_commonest_spelling(sheet):
    path = sheet(X.join(Y.mask(Y.index % 5 == 0, Y.str.upper()).mask(Y.index == 1, " Dry")))
    assert once("'DRY' as 'dry'", load_table, path)[1].tolist() == Y.tolist()
    assert load_table(path, keep="state")[1].nunique() == 7
    for codes in (["Rr", "RR", "rr"], ["RrYy", "RRYY", "rryy"], ["Co", "CO", "Ni"]):
        assert set(load_table(sheet(X.assign(y=np.array(codes)[CODES])))[1]) == set(codes)


def test_rows_without_a_label_are_left_out_before_the_types_are_settled(sheet):
    path = sheet(X.join(Y), "East,20.5,31,?", "Source:,our own,notes,")
    table, y = once("2 of 122 rows.*line 122, 123", load_table, path)
    assert_frame_equal(table.join(y), X.join(Y))


SUMS, MEANS = (
    f"{X.sugar.sum():.2f},{X.bunches.sum()}",
    f"{X.sugar.mean():.1f},{X.bunches.mean():.3f}",
)


@pytest.mark.parametrize(
    "lines",
    [
        [f"TOTAL:,{SUMS},"],
        [f",{MEANS},Average"],
        [",,,", f"Grand total,{SUMS},", f"Mean,{MEANS},"],
        [f",Total,{X.bunches.sum()},"],
    ],
)
def test_a_summary_is_no_row(sheet, lines):
    path = sheet(X.join(Y), *lines)
    assert_frame_equal(once("totals or averages.*line 12", read_table, path), X.join(Y))
    assert len(read_table(path, categorical="all", keep_rows=True)) == ROWS + len(lines)


def test_a_total_under_three_rows(sheet):
    table = pd.DataFrame({"kind": ["u", "v", "u"], "n": [2, 5, 4]})
    assert_frame_equal(once("line 5", read_table, sheet(table, "Total,11")), table)


@pytest.mark.parametrize(
    ("table", "line"),
    [
        (X.join(Y.replace("sour", "Average")), f"East,{MEANS},Average"),
        (X.join(Y), "East,19.5,44,Average"),
        (X.join(Y), "Total,19.5,44,sour"),
        (X.join(Y), "Total loss,19.5,44,"),
        (X.join(Y), f"Max,{X.sugar.max()},{X.bunches.max()},"),
        (X.join(Y), f",{SUMS},"),
        (X.join(Y), f"West,{MEANS},ripe"),
        (pd.DataFrame({"a": [-1, 1] * 4, "b": [1, 1, -1, -1] * 2}), "0,0"),
    ],
)
def test_a_row_that_only_resembles_a_summary_stays(sheet, table, line):
    assert len(read_table(sheet(table, line))) == len(table) + 1


def test_no_row_of_a_random_table_is_taken_for_a_summary(sheet):
    rng = np.random.default_rng(1)
    for _ in range(60):
        rows = rng.integers(6, 40)
        table = pd.DataFrame(rng.integers(0, 4, (rows, rng.integers(1, 4)))).add_prefix("q")
        table["grade"] = rng.choice(["poor", "average", "max"], rows, p=[0.8, 0.1, 0.1])
        assert len(read_table(sheet(table), header=1)) == rows


def test_ordered_categories_keep_their_order_and_unused_ones_change_no_prediction(clean):
    declared = ["West", *(f"plot {n}" for n in range(50_000)), "East"]
    table = X.assign(plot=pd.Categorical(X["plot"], declared, ordered=True))
    model = BayesNetClassifier().fit(table, Y)
    assert list(model.network_.table("plot").columns) == ["West", "East"]
    assert model.predict_proba(table) == pytest.approx(clean)
    model.partial_fit(table.assign(plot=table["plot"].mask(X.index < 5, "plot 3")), Y)
    assert list(model.network_.table("plot").columns) == ["West", "plot 3", "East"]


@pytest.mark.parametrize("missing", ["category", "impute", "ignore"])
@pytest.mark.parametrize(
    "at_first", ["same", pd.array([None] * ROWS, dtype="string"), np.nan, None]
)
def test_partial_fit_uses_a_categorical_column_once_it_varies(at_first, missing):
    later = X[["plot"]].assign(taste=Y.str[0])
    model = BayesNetClassifier(missing=missing).partial_fit(later.assign(taste=at_first), Y)
    with warnings.catch_warnings(action="ignore"):
        assert model.score(later, Y) < 0.7
    assert model.partial_fit(later, Y).score(later, Y) == 1


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_tables_of_polars_and_arrow(library):
    order = ["West", "East"]
    table = X.assign(
        plot=pd.Categorical(X["plot"], order, ordered=True),
        sugar=X.sugar.mask(X.index == 3),
        lot=pd.array(2**60 + CODES, dtype="Int64"),
    )
    table.loc[0, "lot"] = None
    other = pytest.importorskip("pyarrow").Table.from_pandas(table).replace_schema_metadata()
    if library == "polars":
        polars = pytest.importorskip("polars")
        other = (
            polars.from_arrow(other)
            .cast({"plot": polars.String})
            .cast({"plot": polars.Enum(order)})
        )
    model = BayesNetClassifier(categorical=["lot"]).fit(other, Y)
    expected = BayesNetClassifier(categorical=["lot"]).fit(table, Y).predict_proba(table)
    assert model.predict_proba(other) == pytest.approx(expected)
    assert list(model.network_.table("plot").columns) == order
    kept = bcopt.study.DropCorrelated(0.3).fit_transform(other.select(["plot", "sugar", "bunches"]))
    assert kept.equals(other.select(["plot", "sugar"]))


def test_a_dataset_takes_fractions_as_counts_and_the_classifier_scales_them(clean):
    weights = np.full(ROWS, 1 / 64)
    assert (
        Dataset.from_table(X, Y, sample_weight=weights).sample_weight.tolist() == weights.tolist()
    )
    assert BayesNetClassifier().fit(X, Y, weights).predict_proba(X) == pytest.approx(clean)


def test_a_short_file_keeps_a_column_in_order(sheet):
    table = X.assign(acidity=range(ROWS))[:50]
    assert_frame_equal(load_table(sheet(table.join(Y)))[0], table)


@pytest.mark.parametrize("copies", [1, 3, 40])
def test_neither_weights_nor_copies_put_names_into_a_file(copies, tmp_path):
    table, rows = X[["plot"]].assign(vine=NAMES), np.repeat(np.arange(ROWS), copies)
    for cells, weights in ((table, np.full(ROWS, copies)), (table.iloc[rows], None)):
        model = once("'vine'", bcopt.BayesNet().fit, cells, sample_weight=weights)
        bcopt.save(model, tmp_path / "m.json")
        assert "vine 0" not in (tmp_path / "m.json").read_text()


def test_a_category_that_fixes_the_other_columns_stays():
    town = np.arange(600) % 30
    table = pd.DataFrame({"town": [f"t{n}" for n in town], "land": np.array([*"abc"])[town % 3]})
    assert not Dataset.from_table(table).constants


@pytest.mark.parametrize(
    ("values", "repeats", "are_labels"),
    [
        ([str(n) for n in range(40, 70)], 10, True),
        ([str(n) for n in range(40, 70)], 3, False),
        ([*map(str, range(40, 70)), "?"], 10, False),
        (["2.1", "2.9", "2.10", "2.11"], 10, True),
        (["2.1", "2.9", "2.10", "2.11"], 2, False),
        (["2.1", "2.9", "2.15", "2.11"], 10, False),
    ],
)
def test_text_that_spells_numbers_is_labels_only_if_it_was_meant_so(values, repeats, are_labels):
    data = Dataset.from_table(pd.DataFrame({"release": values * repeats}))
    assert (data.X["release"].dtype.kind not in "if") == are_labels


def test_an_unseen_version_is_not_taken_for_a_known_one():
    table = pd.DataFrame({"release": pd.Categorical(np.array(["1.1", "1.2", "1.3"])[CODES])})
    model = BayesNetClassifier().fit(table, Y)
    unseen, blank, _ = model.predict_proba(pd.DataFrame({"release": ["1.10", None, "1.1"]}))
    assert unseen == pytest.approx(blank)
