"""Networks from BIF and XMLBIF files, and the queries that they answer."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bcopt
from bcopt.cli.main import main

LAWN = """network lawn {
}
variable rain {
  type discrete [ 3 ] { None, <5, >=5/day };
}
variable hose {
  type discrete [ 2 ] { 0, 1 };
}
variable wet {
  type discrete [ 2 ] { NA, très };
}
variable far {
  type discrete [ 2 ] { near, never };
}
probability ( rain ) {
  table 0.5, 0.3, 0.2;
}
probability ( hose ) {
  table 0.6, 0.4;
}
probability ( far ) {
  table 1.0, 0.0;
}
probability ( wet | hose, rain ) {
  (0, None) 1.0, 0.0;
  (1, None) 0.2, 0.8;
  (0, <5) 0.4, 0.6;
  (1, <5) 0.1, 0.9;
  (0, >=5/day) 0.3, 0.7;
  (1, >=5/day) 0.0, 1.0;
}"""
WET = np.array([[0, 0.8], [0.6, 0.9], [0.7, 1]]) * np.outer([0.5, 0.3, 0.2], [0.6, 0.4])


@pytest.fixture
def read(tmp_path):
    def read(text, name="lawn.bif"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return bcopt.read_network(tmp_path / name)

    return read


def test_a_joint_query_by_hand_however_the_file_was_saved(read, tmp_path):
    net = read(LAWN)
    bcopt.export(net, tmp_path / "lawn.xmlbif")
    bcopt.save(net, tmp_path / "lawn.json")
    for each in (
        net,
        read(LAWN.replace("\n", " \r\n").encode("utf-8-sig")),
        read(gzip.compress(LAWN.encode()), "lawn.bif.gz"),
        bcopt.read_network(tmp_path / "lawn.xmlbif"),
        bcopt.load(tmp_path / "lawn.json"),
    ):
        found = each.query(["hose", "rain"], {"wet": "très"})
        assert found.index.names == ["hose", "rain"] and found["0", "None"] == 0
        assert found.to_numpy() == pytest.approx(WET.T.ravel() / WET.sum())
    assert net.sample(50, 0)["far"].value_counts().to_dict() == {"near": 50, "never": 0}


def test_rows_that_lack_different_cells_each_get_their_own_likelihood(read):
    rows = pd.DataFrame({"rain": None, "hose": [None, "1"], "wet": ["très", None], "far": None})
    assert np.exp(read(LAWN).score_samples(rows)) == pytest.approx([WET.sum(), 0.4])


def test_bad_evidence_is_named(read):
    net = read(LAWN)
    for evidence in {"rain": "None", "hose": "0", "wet": "très"}, {"far": "never"}:
        with pytest.raises(ValueError, match="impossible"):
            net.query("far" if len(evidence) > 1 else "rain", evidence)
    rows = pd.DataFrame({"far": ["near", "never", None]})
    with pytest.raises(ValueError, match="row 1 is impossible"):
        net.query_rows("rain", rows)
    assert net.score_samples(rows.reindex(columns=list(net.graph))) == pytest.approx(
        [0, -np.inf, 0]
    )
    with pytest.raises(ValueError, match="'far': 'soon'"):
        net.query_rows("rain", rows.replace("never", "soon"))
    with pytest.raises(ValueError, match="Unknown column 'fat'"):
        net.query_rows("rain", rows.set_axis(["fat"], axis=1))
    with pytest.raises(ValueError, match="each once"):
        net.query(["rain", "rain"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (LAWN, " ", "empty"),
        (LAWN, "a,b\n1,2\n", "another format than BIF and XMLBIF"),
        (LAWN, 'net\n{\n}\nnode rain\n{\n  states = ("a" "b");\n}', "another format"),
        (LAWN, '<smile version="1.0"><nodes/></smile>', "another format"),
        (LAWN, '<!DOCTYPE BIF [<!ENTITY a "b">]><BIF>&a;</BIF>', "never expanded"),
        (
            LAWN,
            "".join(f"variable v{n} {{ type discrete [1] {{ a }}; }}" for n in range(1002)) + "{",
            "Too many variables",
        ),
        ("(1, <5)", "(0, <5)", "'wet' gives some probabilities twice"),
        ("[ 2 ] { 0", "[ 3 ] { 0", "'hose' declares 3 states"),
        ("( far )", "( hose )", "'hose' has two tables"),
        (LAWN, "<BIF><NETWORK>", "not well-formed"),
        ("0.6, 0.4;", "0.6, 0.5;", "'hose' must be 0 or more and sum to 1"),
        ("0.6, 0.4;", "1.4, -0.4;", "'hose' must be 0 or more"),
        ("0.6, 0.4;", "0.6, 0.4, 0.5, 0.5;", "'hose' has 4 probabilities"),
        ("  (1, <5) 0.1, 0.9;\n", "", "'wet' given hose = 1, rain = <5"),
        ("(1, <5)", "(2, <5)", "unknown state"),
        ("| hose,", "| house,", "'house', which is not declared"),
        ("near, never", "near, near", "states of 'far' must differ"),
        ("1.0;\n}", "1.0;", "'wet'.*cut short"),
        ("( hose ) {\n  table 0.6, 0.4;", "( hose | wet ) {\n  table 0.6, 0.6, 0.4, 0.4;", "cycle"),
    ],
    ids=lambda text: text[:20],
)
def test_a_malformed_file_is_refused_with_its_cause(read, old, new, message):
    with pytest.raises(ValueError, match=f"lawn.bif.*{message}"):
        read(LAWN.replace(old, new))


def test_a_query_too_large_is_refused_before_it_allocates(read):
    """Every pair of 26 coins has an observed child, which ties them all together."""
    coins = [f"c{i}" for i in range(26)]
    pairs = {f"{u}_{v}": f"| {u}, {v}" for i, u in enumerate(coins) for v in coins[:i]}
    text = "".join(
        f"variable {v} {{\n type discrete [ 2 ] {{ a, b }};\n}}\nprobability ( {v} {given}) {{\n"
        f" table {', '.join(['0.5'] * (8 if given else 2))};\n}}\n"
        for v, given in (dict.fromkeys(coins, "") | pairs).items()
    )
    net = read(text)
    tracemalloc.start()
    with pytest.raises(ValueError, match="Too many cells in one step"):
        net.query("c0", dict.fromkeys(pairs, "a"))
    with pytest.raises(ValueError, match="Too many combinations"):
        net.query(coins)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["asia", "sachs", "alarm", "insurance"])
def test_rows_with_missing_cells_get_pgmpys_answers(name, shared, monkeypatch):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    path = shared / "networks" / f"{name}.bif"
    net, theirs = bcopt.read_network(path), VariableElimination(BIFReader(path).get_model())
    X = net.sample(12, random_state=0)
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.6)
    asked = [X.columns[5], X.columns[1]]
    together = net.query_rows(asked, X)
    monkeypatch.setattr("bcopt.network.elimination._WORTH_A_PLAN", 50)
    assert net.query_rows(asked, X).to_numpy() == pytest.approx(together.to_numpy())
    for i, row in X.drop(columns=asked).iterrows():
        expected = theirs.query(asked, row.dropna().to_dict(), show_progress=False)
        for values, p in together.loc[i].items():
            assert p == pytest.approx(
                expected.get_value(**dict(zip(asked, values, strict=True))), abs=1e-6
            )


def test_the_command_line_goes_from_a_table_without_a_class_to_completed_rows(
    read, tmp_path, monkeypatch
):
    def run(*arguments, code=0):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == code, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    X = read(LAWN.replace("NA", "dry")).sample(800, random_state=0)
    X.mask(np.random.default_rng(0).random(X.shape) < 0.1).to_csv("rows.csv", index=False)
    options = "-o", "m.json", "--report", "m.html", "--write-model", "m.lp", "--acyclicity", "order"
    printed = run("fit", "rows.csv", "--no-target", *options)
    assert "structural EM" in printed and "hose -> wet" in printed and "by order" in printed
    run("predict", "m.json", "rows.csv", "-o", "full.csv")
    full = pd.read_csv("full.csv", keep_default_na=False, na_values=[""])
    assert list(full) == [*X, "log_likelihood"] and full.notna().all(axis=None) and len(full) == 800
    assert "P(wet | rain, hose)" in run("show", "m.json")
    assert "P(wet | rain, hose)" in run("show", "lawn.bif", "--report", "lawn.html")
    run("export", "lawn.bif", "lawn.dot")
    assert (tmp_path / "lawn.dot").read_text().count("->") == 2
    run("fit", "rows.csv", "--no-target", "--cv", "3", code=2)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(1, >=5/day) 0.0, 1.0;", "default 0 1;"),
        ("wet | hose, rain", '"wet" "hose" "rain"'),
        ("{ 0, 1 };", '{ "0" "1" }; property "position = (1, 2); table 0.5;";'),
        ("variable far", "/* variable\n x { */ variable // a comment\n far"),
        (LAWN[LAWN.index("  (0, None)") : -1], "table 1 .4 .3 .2 .1 0 0 .6 .7 .8 .9 1e0;"),
        ("\n", " "),
    ],
    ids=lambda text: text[:20],
)
def test_each_way_of_writing_bif_gives_the_same_table(read, old, new):
    pd.testing.assert_frame_equal(
        read(LAWN.replace(old, new)).table("wet"), read(LAWN).table("wet")
    )


def test_a_state_between_commas_may_hold_spaces(read):
    assert list(read(LAWN.replace("near, never", "next door, not at all")).table("far")) == [
        "next door",
        "not at all",
    ]


def test_xmlbif_is_read_in_its_declared_encoding_and_without_its_indentation(read):
    text = """<?xml version="1.0" encoding="EUC-KR"?><!DOCTYPE BIF [<!ELEMENT BIF (NETWORK)*>]>
    <BIF><NETWORK><VARIABLE><NAME> 비 </NAME><OUTCOME>
    예</OUTCOME><OUTCOME>a &amp; b</OUTCOME></VARIABLE>
    <DEFINITION><FOR>비</FOR><TABLE>0.25 0.75</TABLE></DEFINITION></NETWORK></BIF>"""
    assert read(text.encode("euc-kr")).query("비").to_dict() == pytest.approx(
        {"예": 0.25, "a & b": 0.75}
    )


@pytest.mark.parametrize("name", ["asia", "sachs", "alarm", "insurance", "andes"])
def test_the_standard_networks_have_pgmpys_tables(shared, name):
    from pgmpy.readwrite import BIFReader

    (path,) = (shared / "networks").glob(f"{name}.bif*")
    text = (
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    ).decode()
    ours, theirs = bcopt.read_network(path).to_pgmpy(), BIFReader(string=text).get_model()
    for table in theirs.get_cpds():
        own = ours.get_cpds(table.variable)
        assert own.state_names == table.state_names
        values = own.values.transpose([own.variables.index(v) for v in table.variables])
        np.testing.assert_allclose(values, table.values, atol=1e-6)
