"""Tables as people save them, from `prepare` to an output that their own library opens."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bridgecore
from bridgecore.data.readers import open_collection
from bridgecore.data.store import open_store
from bridgecore.formats.tables import table_format
from bridgecore.formats.tables.base import Dialect, Table

CLEAN = "id,mass,size,kind\n007,1.5,-3,a\nNA,1200.25,,b\nx y,4,5,a\n8,6,7,b\n"
VALUES = [[1.5, -3, 1, 0], [1200.25, np.nan, 0, 1], [4, 5, 1, 0], [6, 7, 0, 1]]
SEMICOLONS = CLEAN.replace(",", ";")
QUICK = ("--steps", 2, "--set", "estimate.candidates=linear")


def read(folder, text, name="t.csv"):
    (folder / name).write_bytes(text.encode())
    return open_collection(folder / name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("-", "−"),
        SEMICOLONS.replace(".", ","),
        "sep=;\n" + SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
        SEMICOLONS.replace("1200", "1 200"),
        CLEAN.replace("1200.25", '"1,200.25"').replace(",,", ",N/A,"),
        "Masses, by lab\n\n"
        + CLEAN.replace("x y", "\n,,,\nx y")
        + "Total,1211.75,9,\nSee the notes\n",
        "".join(f",{line},,\n" for line in CLEAN.splitlines()),
        CLEAN.replace("x y", "id,mass,size,kind\nx y").replace("5,a", "5,A").replace("3,a", "3,A"),
        CLEAN.removeprefix("id,"),
        CLEAN.removeprefix("id"),
        "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(text, tmp_path):
    found = read(tmp_path, text)
    assert found.names == ["007", "NA", "x y", "8"]
    assert [name.lower() for name in found.table.schema.channels] == [
        "mass",
        "size",
        "kind=a",
        "kind=b",
    ]
    np.testing.assert_array_equal(found.array, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",4,", ",#DIV/0!,"), "row 4, column 'mass': '#DIV/0!' is no number"),
        (CLEAN.replace(",4,", ",2018_1,"), "'2018_1' is no number"),
        (CLEAN.replace("007", "-,kg,m,-\n007"), "row 2, column 'mass': 'kg'"),
        (SEMICOLONS.replace("1.5", "1,5"), "two decimal marks"),
        ("id;a\nx;1,200\ny;3\n", "1,200, whose comma may mark decimals or thousands"),
        (CLEAN.replace("1200.25", "1,200.25"), "row 3: 'b' is under no column's name"),
        (CLEAN.replace("size", "mass"), "names the column 'mass' twice"),
        ("0.3,1.2,0.7\n1,2,3\n4,5,6\n", "needs a header"),
        ("id,when\na,1 May\nb,2 May\nc,3 May\n", "too many for categories"),
        (CLEAN.replace("x y", ""), "row 4 has no id"),
        ("", "t.csv"),
    ],
)
def test_what_is_ambiguous_is_named(text, message, tmp_path):
    with pytest.raises(bridgecore.BridgecoreError, match=re.escape(message)):
        read(tmp_path, text)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4),
    st.sampled_from([Dialect(), Dialect(";", ",")]),
    st.sampled_from([".csv", ".tsv", ".parquet"]),
    st.text('=+-@07,;"é', min_size=1, max_size=4),
)
def test_what_is_written_reads_the_same(tmp_path_factory, numbers, dialect, suffix, start):
    ids, path = (
        [f"{start}{at}" for at in range(len(numbers) + 1)],
        tmp_path_factory.mktemp("t") / f"t{suffix}",
    )
    table_format(path).write(path, Table(pd.DataFrame({"id": ids, "x": [0.5, *numbers]}), dialect))
    found = open_collection(path)
    assert (found.names, found.array[1:, 0].tolist()) == (ids, numbers)


def test_a_workbook_is_read_as_it_shows(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    book.active.append(["notes", "on it"])
    book.active.sheet_state, sheet = "hidden", book.create_sheet("data")
    for row in (["A title"], [], ["id", "mass"], [7, 1.5], [8, None]):
        sheet.append(row)
    sheet["A4"].number_format, book.active = "000", 1
    book.save(path)
    assert open_collection(path).names == ["007", "8"]
    np.testing.assert_array_equal(open_collection(path).array, [[1.5], [np.nan]])
    sheet["B5"] = "=B4*2"
    book.save(path)
    with pytest.raises(bridgecore.BridgecoreError, match="B5 holds a formula"):
        open_collection(path)
    book.worksheets[0].sheet_state = "visible"
    book.save(path)
    with pytest.raises(bridgecore.BridgecoreError, match="sheets Sheet, data"):
        open_collection(path)


@pytest.fixture
def cells(tmp_path, monkeypatch):
    """Two shuffled tables that share 80 of their 100 ids."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    ids = pd.Index(["=1+1", *(f"{at:04}" for at in range(119))], name="cell id")
    shapes = pd.DataFrame(rng.normal(size=(120, 2)), ids, ["height", "width"])
    shapes["layer"] = rng.choice(["1", "2/3", "5"], 120)
    spikes = pd.DataFrame({"rate": 50 + 9 * shapes.height + 20 * (shapes.layer == "5")})
    spikes["lag"] = -shapes.width
    shapes.iloc[:100].sample(frac=1, random_state=0).to_csv("shapes.csv")
    spikes.iloc[20:].sample(frac=1, random_state=1).to_csv("spikes.csv")
    return shapes, spikes


def test_rows_match_by_id_and_columns_by_name(cells, cli, refused):
    shapes, spikes = cells
    sides = ("--source", "shapes.csv", "--target", "spikes.csv", "--out", "d.h5")
    assert "use --pairs name" in refused("prepare", *sides, "--pairs", "rows")
    assert "categories: layer (3)" in cli("prepare", *sides, "--pairs", "name")
    assert len(open_store(Path("d.h5")).pairs) == 80
    cli("train", "d.h5", "--out", "run", *QUICK)
    shapes.assign(extra="x").iloc[:, ::-1].to_parquet("new.parquet")
    spikes.iloc[::-1].to_parquet("truth.parquet")
    readers = {"xlsx": pd.read_excel, "parquet": pd.read_parquet, "csv": pd.read_csv}
    for suffix, reader in readers.items():
        cli("translate", "run", "new.parquet", "--out", f"o.{suffix}")
        made = reader(f"o.{suffix}").set_index("cell id")
        assert made.index.tolist() == ["'" * (suffix == "csv") + "=1+1", *spikes.index[1:]]
        pd.testing.assert_frame_equal(made.set_axis(spikes.index), spikes, atol=0.1, rtol=0)
        assert (
            json.loads(cli("score", f"o.{suffix}", "truth.parquet", "--json"))["metrics"]["r2"]
            > 0.99
        )
    assert "20 of the outputs have no truth" in cli("score", "o.csv", "spikes.csv")
    cli("translate", "run", "truth.parquet", "--out", "back.csv", "--reverse", "--samples", 3)
    assert len(pd.read_csv("back.csv").query("draw == 2")) == 120
    assert set(pd.read_csv("back_mean.csv").layer) <= {"1", "2/3", "5"}
    assert "layer=2/3" in pd.read_csv("back_uncertainty.csv")
    assert "lacks the columns 'height', 'width'" in refused(
        "translate", "run", "spikes.csv", "--out", "no.csv"
    )
    frame = bridgecore.load("run").translate(shapes.iloc[:5, ::-1])
    pd.testing.assert_frame_equal(frame, spikes[:5], atol=0.1, rtol=0)


def test_one_table_holds_both_sides(cells, refused):
    both = cells[0].join(cells[1]).rename(index={"=1+1": "first"})
    both.loc[both.index[:30], ["rate", "lag"]] = np.nan
    both.to_excel("both.xlsx")
    for table in ("both.xlsx", both):
        store = bridgecore.prepare(table, pairs="name", target_columns="rate,la?", out="d.h5")
        names = [
            [c.name for c in each.schema.columns] for each in store.about.task.domains.values()
        ]
        assert names == [["height", "width", "layer"], ["rate", "lag"]]
        assert (len(store.pairs), len(store.samples["source"])) == (90, 120)
    picks = (
        "--source-columns",
        "la*",
        "--target-columns",
        "lag",
        "--pairs",
        "name",
        "--out",
        "e.h5",
    )
    assert "both sides would take the column 'lag'" in refused(
        "prepare", "--source", "both.xlsx", *picks
    )


@pytest.mark.slow
def test_the_manuals_recipes_run(cells, cli):
    page = (Path(__file__).parents[2] / "docs/tables.md").read_text().replace("1m", "2s")
    for line in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        cli(*shlex.split(line)[1:])
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    errors = names["model"].translate(cells[0]) - cells[1]
    assert (errors.std() < 0.2 * cells[1].std()).all()
    assert len(pd.read_excel("predicted.xlsx")) == 100
