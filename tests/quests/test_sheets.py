"""Lists as people save them give the same items or a clear refusal, and an export loses nothing."""

import csv
import json
import os
import re
import zipfile
from datetime import date, datetime, timedelta

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from replan import BadInput
from replan.sheets import Table, bounds, read, write
from replan.sheets.formats import shown
from replan.sheets.names import distinct

ITEMS = [{"id": "007", "company": "Café, Crumb"}, {"id": "12", "company": "Dunlin"}]
CLEAN = 'id,company\n007,"Café, Crumb"\n12,Dunlin\n'


@pytest.fixture
def save(tmp_path):
    def save(content, name="items.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(path)
    return book


def csv_rows(path, separator=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("A.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv", "id;company\n007;Café, Crumb\n12;Dunlin"),
        ("a.csv", "sep=:\nid:company\n007:Café, Crumb\n12:Dunlin"),
        ("a.csv", "Leads, spring;;\n;;\nID ; Company;\n007;Café, Crumb;\n\n;;\n12;Dunlin;\n"),
        ("a.csv", "Company\nExported:,today\n" + CLEAN),
        ("a.csv", ',id,company\n,007, "Café, Crumb"\n,12, Dunlin \n'),
        ("a.csv", 'id,company\n007,"Café, Crumb"\n\ufeffid,company\n12,Dunlin\n'),
        ("a.csv", f"```csv\n{CLEAN}```\n"),
        ("a.tsv", "id\tcompany\n007\tCafé, Crumb\n12\tDunlin\n"),
        ("a.txt", "id\tcompany\n007\tCafé, Crumb\n12\tDunlin\n"),
        ("a.jsonl", '\ufeff{"id": "007", "Company": "Café, Crumb"}\r\n\r\n{"id": "12", "company": "Dunlin"}'),
        ("a.json", json.dumps(ITEMS, indent=2)),
    ],
)
def test_a_messy_file_gives_the_items_of_a_clean_one(save, name, text):
    table = read(save(text, name), wanted=["id", "company"])
    assert Table(**json.loads(json.dumps(vars(table)))).items(["id", "company"]) == ITEMS


@pytest.mark.parametrize(
    ("name", "content", "options", "message", "fix", "first"),
    [
        ("a.csv", CLEAN.encode("cp1252"), {}, "line 2 is not UTF-8.*--encoding", {"encoding": "cp1252"}, ITEMS[0]),
        ("a.csv", CLEAN.encode("utf-16"), {}, "--encoding utf-16", {"encoding": "utf-16"}, ITEMS[0]),
        ("a.csv", "Alder\nDunlin\n", {}, "line 1 .*first item.*--header 0", {"header": 0}, "Alder"),
        ("a.csv", "7,Alder\n8,Dunlin\n", {}, "line 1 .*--header 0", {"header": 0}, {"A": "7", "B": "Alder"}),
        (
            "a.csv",
            "by,me\na,b,c\n1,2,3\n",
            {},
            "--header 1 or --header 2",
            {"header": 2},
            {"a": "1", "b": "2", "c": "3"},
        ),
        (
            "a.csv",
            "n\nA, Inc\nB\n",
            {"wanted": ["n"]},
            "line 2 .*--separator none",
            {"separator": "none"},
            {"n": "A, Inc"},
        ),
        (
            "a.csv",
            "a,b;c\nd,e;f\n",
            {},
            "--separator ',' or --separator ';'",
            {"separator": ";"},
            {"a,b": "d,e", "c": "f"},
        ),
        ("a.csv", "n,n\nx,y\n", {"wanted": ["n"]}, "column A or B.*--col A", {"cols": ["B"]}, {"n": "y"}),
        ("a.txt", "x\ty\nz\tw\n", {}, "line 1 .*tabs", {"header": 0}, "x\ty"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_option_that_settles_it(
    save, name, content, options, message, fix, first
):
    with pytest.raises(BadInput, match=message):
        read(path := save(content, name), **options)
    assert read(path, **options, **fix).items(options.get("wanted", ()))[0] == first


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", 'a,b\n1,2\n3,"open\n5,6\n', {}, "line 3: a cell starts with a quote"),
        ("a.csv", CLEAN, {"wanted": ["compny"]}, "no column 'compny'.*did you mean 'company'"),
        ("a.csv", CLEAN, {"sheet": "x"}, "--sheet does not apply"),
        ("a.csv", CLEAN, {"header": 9}, "--header 9"),
        ("a.csv", "id,company\n", {}, "no items"),
        ("a.jsonl", '{"a": 1}\n{"a": 1, "a": 2}', {}, "line 2: the key 'a' stands twice"),
        ("a.jsonl", '{"a": 1}\n\n{"a": NaN}', {}, "line 3: NaN"),
        ("a.jsonl", '{"a": "\\ud800"}', {}, "half of a character"),
        ("a.jsonl", "007\n", {}, "line 1: it is not JSON"),
        ("a.jsonl", '{"a": 1}\n2', {}, "item 2 is not an object"),
        ("a.json", '{"items": [1]}', {}, "not a list"),
        ("a.json", "[" * 5000, {}, "limit of 64 levels"),
        ("a.xlsx", CLEAN, {}, "cannot be read as xlsx"),
        ("a.ods", CLEAN, {}, "save it as .csv"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_by_its_cause(save, name, content, options, message):
    with pytest.raises(BadInput, match=f"{name}: .*{message}"):
        read(save(content, name), **options)


def test_limits(save, monkeypatch, tmp_path):
    os.truncate(large := save(""), bounds.BYTES + 1)
    with pytest.raises(BadInput, match="limit of 64 MB"):
        read(large)
    with pytest.raises(BadInput, match="20,000,000 cells"):
        read(save("a," * 15_000 + "z\n" + "x,y\n" * 2000), header=1)
    monkeypatch.setattr(bounds, "BYTES", 100_000)
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2_000_000)
    with pytest.raises(BadInput, match="unpacks to"):
        read(tmp_path / "bomb.xlsx")
    monkeypatch.setattr(bounds, "ITEMS", 3)
    assert read(save("a\nb\n\n 007 \n", "a.txt")).items() == ["a", "b", "007"]
    with pytest.raises(BadInput, match="limit of 3 items"):
        read(save("a\nb\nc\nd\n", "a.txt"))


def test_chosen_columns_and_notes(save):
    text = "Spring\n\nCompany Name,Site,Answer\nAlder,a,1,more\n,,1\n"
    table = read(save(text), cols=["company name"], wanted=(wanted := ["company_name", "answer"]))
    assert table.items(wanted)[0] == {"company_name": "Alder", "answer": "1"}
    assert table.hidden(wanted) == ["answer"]
    assert table.items()[0] == {"Company Name": "Alder"}
    assert [note.partition(" (")[0] for note in table.notes] == ["line 1", "line 4", "line 5"]


def test_a_workbook(tmp_path):
    rows = [["Leads"], [], ["Id", "Group", "Since"], [7, "north", date(2024, 3, 1)], [42.0, None, True]]
    book = workbook(path := tmp_path / "a.XLSX", Notes=[["read", "me"], ["a", "b"]], Leads=rows)
    book["Leads"]["A4"].number_format = "000"
    book["Leads"].merge_cells("B4:B5")
    book.save(path)
    items = [{"Id": "007", "Group": "north", "Since": "2024-03-01"}, {"Id": "42", "Group": "north", "Since": "TRUE"}]
    assert read(path, sheet="leads").items() == read(path, wanted=["id"]).items() == items
    with pytest.raises(BadInput, match="'Notes', 'Leads'; choose one with --sheet"):
        read(path)
    workbook(path, Sums=[["a", "b"], [1, "=A2+1"]])
    with pytest.raises(BadInput, match="B2 has a formula that was never calculated"):
        read(path)


def test_a_number_reads_as_it_is_shown_but_is_never_rounded():
    cases = [
        (0.1 + 0.2, "General", "0.3"),
        (1e15, "General", "1000000000000000"),
        (0, "General", "0"),
        (-7, "000", "-007"),
        (1234, "000", "1234"),
        (12345678, "00000\\-0000", "01234-5678"),
        (501, "[<=99999]00000;00000\\-0000", "00501"),
        (7, '"ID-"000', "ID-007"),
        (1234.5, "#,##0.00 [$€-407]", "1234.50"),
        (3.14159, "0.00", "3.14159"),
        (0.07, "0%", "7%"),
        (datetime(2024, 3, 1, 9, 30), "m/d/yy", "2024-03-01 09:30:00"),
        (timedelta(hours=26), "[h]:mm", "26:00:00"),
    ]
    assert [shown(value, form) for value, form, _ in cases] == [text for *_, text in cases]


def test_a_folder(save, tmp_path):
    for name in ("b.md", "A.MD", "sub/c.md", "d.csv", ".hidden.md", ".git/e.md"):
        save("kept", f"docs/{name}")
    (folder := tmp_path / "docs").joinpath("loop").symlink_to(folder)
    table = read(folder)
    assert [item["name"] for item in table.items()] == ["A.MD", "b.md", "d.csv", "sub/c.md"]
    assert read(folder, glob="*.md").items() == [{"path": str(folder / n), "name": n} for n in ("A.MD", "b.md")]
    with pytest.raises(BadInput, match="inside the folder"):
        read(folder, glob="../*")
    with pytest.raises(BadInput, match="never overwritten"):
        write(folder / "loop/d.csv", table, [{}] * 4)
    assert (folder / "d.csv").read_text() == "kept"


def test_export_keeps_every_cell_and_makes_no_formula(save, tmp_path):
    table = read(save("id;State;id;n\n007;=1+1;-5;3;extra\n8;@x;-2+3;4.5\n"), cols=["n"])
    results = [{"state": "PASS", "tries": 1}, {"state": "#N/A", "facts": ["+a"]}]
    header = ["id", "State", "id", "n", "", "result_state", "tries", "facts"]
    for suffix in ("csv", "xlsx", "jsonl"):
        write(tmp_path / f"out.{suffix}", table, results)
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfid;")
    assert csv_rows(tmp_path / "out.csv", ";") == [
        header,
        ["007", "'=1+1", "-5", "3", "extra", "PASS", "1", ""],
        ["8", "'@x", "'-2+3", "4.5", "", "#N/A", "", '["+a"]'],
    ]
    page = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(page.values)[1:] == [
        ("007", "=1+1", "-5", 3, "extra", "PASS", 1, None),
        ("8", "@x", "-2+3", 4.5, None, "#N/A", None, '["+a"]'),
    ]
    assert page["B2"].data_type == page["F3"].data_type == "s"
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert list(first) == ["id", "State", "id_2", "n", "E", "result_state", "tries", "facts"]
    assert list(first.values()) == ["007", "=1+1", "-5", "3", "extra", "PASS", 1, None]


def test_xlsx_holds_any_text(save, tmp_path):
    text = "\x1b[0m\r\n_x0041_ 😀\x00" * 3000
    write(
        out := tmp_path / "out.xlsx", read(save('{"n": 12345678901234567890}', "a.jsonl")), [{"log": text, "ok": True}]
    )
    header, row = openpyxl.load_workbook(out).active.values
    assert header == ("n", "log", "ok", "log (part 2)", "log (part 3)", "log (part 4)")
    assert (row[0], row[2]) == ("12345678901234567890", True)
    assert "".join(map(unescape, (row[1], *row[3:]))) == text


def test_export_never_harms_a_file(save, tmp_path):
    table = read(path := save(CLEAN))
    (tmp_path / "soft.csv").symlink_to(path)
    (tmp_path / "hard.csv").hardlink_to(path)
    for name in ("items.csv", "soft.csv", "hard.csv", f"../{tmp_path.name}/items.csv"):
        with pytest.raises(BadInput, match="never overwritten"):
            write(tmp_path / name, table, [{}, {}])
    earlier = save("earlier", "out.csv")
    with pytest.raises(TypeError):
        write(earlier, table, [{"a": 1}, {"a": object()}])
    assert (path.read_text(), earlier.read_text(), list(tmp_path.glob(".*"))) == (CLEAN, "earlier", [])


CELL = st.text('ab07 ,;\t|"\n\ré', max_size=6).map(lambda text: f"x{text}x")


@settings(max_examples=60)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;\t|"), st.booleans())
def test_what_a_csv_writer_saved_comes_back_in_the_export(tmp_path_factory, rows, separator, title):
    folder = tmp_path_factory.getbasetemp()
    with (folder / "in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["A title"]] * title + [["id", "name"], *rows])
    write(folder / "out.tsv", read(folder / "in.csv", wanted=["name"]), [{}] * len(rows))
    assert csv_rows(folder / "out.tsv", "\t") == [["id", "name"], *map(list, rows)]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["", "a", "a_2", "a_3", "A", "B", "B_2"])))
def test_every_column_gets_a_name_of_its_own(names):
    keys = distinct(names)
    assert len(set(keys)) == len(names)
    assert all(keys[names.index(name)] == name for name in filter(None, names))
    assert all(re.fullmatch(r"\w+", key) for key in keys)
