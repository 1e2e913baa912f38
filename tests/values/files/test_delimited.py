"""The line that a CSV file's preview advises gives the table's true values."""

import csv
import io
import random
import re

import pytest

PRICES = {"item": ["tea", "rice", "soap"], "price": [2.5, 1.25, 8.0]}
ROWS = "tea,2.5\nrice,1.25\nsoap,8\n"
CLEAN = "item,price\n" + ROWS
ENDINGS = ["ski", "ska", "skich", "skiego", "ską"]


def test_a_clean_file_gets_the_plain_call_and_a_short_preview(preview):
    assert preview("item,price\ntea,2.5\nrice,\nsoap,8\n").text.splitlines() == [
        "Path of a .csv file (32 bytes): a table of 3 rows and 2 columns",
        "  'item' str: 'tea', 'rice', 'soap'",
        "  'price' float, 1 missing: 2.5, 8",
        "  Read it with pd.read_csv(data)",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "item;price\ntea;2,5\nrice;1,25\nsoap;8\n",
        "item\tprice\ntea\t2,5\nrice\t1,25\nsoap\t8\n",
        CLEAN.replace(",", "|"),
        'item,price\ntea,"2,5"\nrice,"1,25"\nsoap,8\n',
        "Sales 2026,\n" + CLEAN,
        "Sales 2026\n\n" + CLEAN,
        "Sales, 2026\n\n" + CLEAN.replace(",", ";"),
        '"Sales\nin 2026",\n,\n' + CLEAN,
        "# Exported: today\n# Source: till\n" + CLEAN,
        "Account,12345\nDate,2026-01-31\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\n\n" + CLEAN + "\n\n",
        "item,price\n,EUR\n" + ROWS,
        "item,price\ntea,2.5\n,\n\nrice,1.25\nitem,price\nsoap,8\n,\n,\n",
        CLEAN + "Total,11.75\n",
        CLEAN + ",11.75\n",
        CLEAN + "Grand total,11.75\n\nSource: till\n",
        CLEAN.replace("\n", ",\n"),
        "item,price\n" + ROWS.replace("\n", ",\n"),
        CLEAN.replace(",", ", "),
        "item ,price \n" + ROWS,
        CLEAN.replace("\n", "\r"),
        ("Sales,\n" + CLEAN).replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(preview, text):
    shown = preview(text)
    assert shown.columns() == PRICES
    assert "3 rows and 2 columns" in shown


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('name,age\n"Lee, Ann",31\nBob,4\n', {"name": ["Lee, Ann", "Bob"], "age": [31, 4]}),
        ('name, age\n"Lee, Ann", 31\n"B", 4\n', {"name": ["Lee, Ann", "B"], "age": [31, 4]}),
        (",age\nAnn,31\nBob,4\n", {"Unnamed: 0": ["Ann", "Bob"], "age": [31, 4]}),
        ("name,,city\nAnn,x,Rome\n", {"name": ["Ann"], "Unnamed: 1": ["x"], "city": ["Rome"]}),
        (",,n\na,x,1\nb,y,2\n", {"Unnamed: 0": ["a", "b"], "Unnamed: 1": ["x", "y"], "n": [1, 2]}),
        ("Staff,,\nname,role,city\nAnn,cook,Rome\n", {"name": ["Ann"], "role": ["cook"], "city": ["Rome"]}),
        ("land,2019,2020\nPeru,1,2\nChad,3,4\n", {"land": ["Peru", "Chad"], "2019": [1, 3], "2020": [2, 4]}),
        ("land,2026-01,2026-02\nPeru,1,2\n", {"land": ["Peru"], "2026-01": [1], "2026-02": [2]}),
        ("team,1st,2nd\nA,1,2\n", {"team": ["A"], "1st": [1], "2nd": [2]}),
        ("id,n\n1,5\n2,4\nTotal,10\n", {"id": [1, 2], "n": [5, 4]}),
        (ROWS, {0: PRICES["item"], 1: PRICES["price"]}),
        ("Sales,\n" + ROWS, {0: PRICES["item"], 1: PRICES["price"]}),
        ("tea;2,5\nrice;1,25\n", {0: ["tea", "rice"], 1: [2.5, 1.25]}),
        ("Ann,Rome\nBob,Rome\n", {0: ["Ann", "Bob"], 1: ["Rome", "Rome"]}),
        ("1\n2\n3\n", {0: [1, 2, 3]}),
        ("price\n1,5\n2,25\n3\n", {"price": [1.5, 2.25, 3]}),
        ("name\nAnn Lee\nBob\n", {"name": ["Ann Lee", "Bob"]}),
        ("a,b\n", {"a": [], "b": []}),
        ('id\tpart\n1\t"5 inch\n2\tnut\n3\t"big" one\n', {"id": [1, 2, 3], "part": ['"5 inch', "nut", '"big" one']}),
        ('id,said\n1,"a \\"b\\", c"\n', {"id": [1], "said": ['a "b", c']}),
        ("firm,n\nShell,5\nEni,4\nTotal,7\n", {"firm": ["Shell", "Eni", "Total"], "n": [5, 4, 7]}),
        ("k,n\na,1\nb,2\nc,3\n", {"k": ["a", "b", "c"], "n": [1, 2, 3]}),
        ("k,n\na,1\nb,2\nc,\n", {"k": ["a", "b", "c"], "n": [1, 2, None]}),
        ("k,n\na,soon\nb,2\nc,3\n", {"k": ["a", "b", "c"], "n": ["soon", "2", "3"]}),
        ("n\nsoon\n2\n3\n", {"n": ["soon", "2", "3"]}),
        ("k,n\na,-\nb,2\nc,3\n", {"k": ["a", "b", "c"], "n": [None, 2, 3]}),
    ],
)
def test_no_row_is_lost_and_none_is_taken_for_the_header(preview, text, expected):
    assert preview(text).columns() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("zip,n\n92101,1\n01234,\n,3\n", {"zip": ["92101", "01234", None], "n": [1, None, 3]}),
        ("tel,n\n+4915112345678,1\n+14155550100,2\n", {"tel": ["+4915112345678", "+14155550100"], "n": [1, 2]}),
        ("id,n\n12345678901234567,1\n,2\n", {"id": ["12345678901234567", None], "n": [1, 2]}),
        ("part,n\n12E4,1\n300,2\n", {"part": ["12E4", "300"], "n": [1, 2]}),
        ("area,n\nNA,1\nEU,\n,3\n", {"area": ["NA", "EU", None], "n": [1, None, 3]}),
        ("area,n\nNA,1\nEU,NA\n,3\n", {"area": ["NA", "EU", None], "n": [1, None, 3]}),
        ("damage,n\nNone,1\nMinor,n/a\nNULL,3\n", {"damage": ["None", "Minor", None], "n": [1, None, 3]}),
        ("sign,n\n+,1\n-,-\n+,#DIV/0!\n+,4\n", {"sign": ["+", "-", "+", "+"], "n": [1, None, None, 4]}),
        ("day;n\n05.01.2026;1.234,5\n17.01.2026;2\n", {"day": ["05.01.2026", "17.01.2026"], "n": [1234.5, 2]}),
        ('ids,n\n"1,2,3","1,200.5"\n"4,5",3\n', {"ids": ["1,2,3", "4,5"], "n": [1200.5, 3]}),
        ("k;n\na b;1\u00a0234,5\nb;2\n", {"k": ["a b", "b"], "n": [1234.5, 2]}),
        ("k;n\na;1.200\nb;850\n", {"k": ["a", "b"], "n": [1200, 850]}),
        ("k;n\na;1.200\nb;8.5\nc;7\n", {"k": ["a", "b", "c"], "n": [1.2, 8.5, 7]}),
        ("k;n\na;1'234.5\nb;2\n", {"k": ["a", "b"], "n": [1234.5, 2]}),
    ],
)
def test_text_stays_text_and_gaps_stay_gaps(preview, text, expected):
    assert preview(text).columns() == expected


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["José", "Müller", "Café €5"]),
        ("cp1251", ["Иван", "Ольга"]),
        ("cp932", ["田中", "さくら"]),
        ("cp1250", [f"{stem}{end}" for stem in ("Łód", "Gdań", "Płoc", "Śląs", "Elblą") for end in ENDINGS]),
    ],
)
def test_a_legacy_encoding_is_read_and_named_as_a_guess(preview, encoding, names):
    shown = preview("".join(f"{name},{at}\n" for at, name in enumerate(names)).join(["name,n\n", ""]).encode(encoding))
    assert shown.columns()["name"] == names
    assert "is a guess" in shown


def test_oddities_far_below_three_clean_rows_are_handled_or_named(preview):
    rows = [f"{at},north,{at}" for at in range(1, 900)] + ['900,south,"12,000"'] * 2
    total = sum(range(900)) + 12_000
    shown = preview("\n".join(["id,region,amount", *rows, f'TOTAL,,"{total:,}"']))
    assert shown.read().drop_duplicates()["amount"].sum() == total
    assert "Rows that repeat an earlier row: 1" in shown
    assert f"row of totals: 'TOTAL | {total:,}'" in shown


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("k;n\na;1.234\nb;2.500\n", "'1.234' is ambiguous. It is read as 1.234"),
        ('k,n\na,"1,234"\nb,7\n', "'1,234' is ambiguous. It is read as 1234"),
        ("m;n\n0,5;37,410\n0,25;7\n", "In 'n', '37,410' is ambiguous"),
        ("day,n\n01/02/2026,1\n03/04/2026,2\n", "unclear whether the day or the month is first"),
        ("day,n\n01/02/2026,1\n13/04/2026,2\n", "'%d/%m/%Y'"),
        ("day,n\n19-Jan-18,1\n18-Feb-18,2\n", "'%d-%b-%y'"),
        ("day,n\n2026-01-02,1\n2026-01-03,1\n13/04/2026,2\n", "not all in one format"),
        ("day,n\n2026-01-02,1\n2026-01-03,1\n13/04/2026,2\n", "dayfirst=True would swap"),
        ("date,n\n46023,1\n46024,2\n", "days since 1899-12-30"),
        ("k,n\na,$5\nb,(3.50)\n", "'n' is text that must be cleaned to get numbers, such as '$5', '(3.50)'"),
        ("k,n\na,1\nb,2\nc,about 3\n", "1 of its cells are not plain numbers, such as 'about 3'"),
        ("k,n\nopen,1\nOpen,2\n", "'open' and 'Open'"),
        ("k,n\na,1\nSubtotal,1\nb,2\nc,7\n", "may be totals of others, and are still in"),
        ("k,n,m\na,1,2\nb,2\nc,3,4\n", "1 row(s) have too few cells"),
        ("name,city\nAnn,Rome\nBob,Oslo\n", "read as the header, but may be data"),
        ("a,a,b\n01,2,x\n02,3,y\n", "'a.1' holds numbers as text"),
        (ROWS, "no header"),
        ("Sales 2026,\n" + CLEAN, "above the table: 'Sales 2026'"),
        ("area,n\nNA,1\nEU,2\n", "'NA' is kept as text"),
    ],
)
def test_what_is_ambiguous_or_left_to_do_is_said(preview, text, said):
    assert said in preview(text)


def test_commas_in_cells_of_many_lines_are_not_taken_for_the_separator(preview):
    letter = "Dear Ann, hello\n" * 20
    assert preview(f'n;text\n1;"{letter}"\n2;"{letter}"\n').columns() == {"n": [1, 2], "text": [letter, letter]}


def test_a_row_with_too_many_cells_is_not_forced_into_the_table(preview):
    shown = preview("name,n\nLee, Ann,1\nBob,2\nCy,3\n")
    assert "1 row(s) have more cells than the header's 2" in shown
    assert shown.read()[1] == ["Lee", "Ann", "1"]


@pytest.mark.parametrize("width", [40, 250])
def test_a_wide_table_names_every_column_and_keeps_its_advice(preview, width):
    names = [f"measurement number {at}" for at in range(width)]
    shown = preview(";".join(names) + "\n" + ";".join(["007", *["1,5"] * (width - 1)]))
    assert all(repr(name) in shown for name in names)
    assert shown.read().iloc[0].tolist() == ["007", *[1.5] * (width - 1)]


def test_a_long_file_claims_only_what_was_seen_and_loses_its_total(preview):
    shown = preview("k,n\n" + 'a,1\n"b\nc",1\n' * 60_000 + "Total,120000\n")
    assert "a table of at least" in shown and "Only the start of the file was examined" in shown
    assert shown.read()["n"].sum() == 120_000


def test_an_accent_beyond_the_examined_part_does_not_break_the_advice(preview):
    shown = preview(("k,n\n" + "plain text,1\n" * 200_000 + "José Müller,2\n").encode("cp1252"))
    assert shown.read()["k"].iloc[-1] == "José Müller"


@pytest.mark.parametrize(
    "content",
    [
        lambda: "x" * 5_000_000,
        lambda: "a," * 3_000_000,
        lambda: '"' * 100_001,
        lambda: "a," * 1900 + "\n1,2" * 99_000,
        lambda: "\n" * 200_000,
        lambda: "h" * 200_000 + ",b\n1,2\n",
        lambda: ",".join(f"column {at}" for at in range(1900)) + "\n" + "01," * 1899 + "1\n",
    ],
)
def test_a_preview_is_bounded_whatever_the_file(preview, content):
    assert len(preview(content()).text) < 15_000


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('name,age\n"Lee, Ann",31\n'.encode("utf-8-sig"), [{"name": "Lee, Ann", "age": "31"}]),
        ("Sales;\nk;n\né;1,5\nb;2\nTotal;3,5\n".encode("cp1252"), [{"k": "é", "n": "1,5"}, {"k": "b", "n": "2"}]),
        ("a,1\nb,2\n", [["a", "1"], ["b", "2"]]),
        ("k,n\na,1\n\nb,2\n\n", [{"k": "a", "n": "1"}, {"k": "b", "n": "2"}]),
        ("k,k\n1,2\n", [["k", "k"], ["1", "2"]]),
    ],
)
def test_the_base_install_is_advised_the_csv_module(preview, without, text, expected):
    without("pandas", "chardet")
    assert preview(text).read() == expected


def random_column(chance, decimal, thousands):
    """A function that gives a value, and how it is written."""

    def amount():
        value = chance.randrange(-(10**8), 10**8) / 100
        return value, f"{value:,.2f}".translate({ord(","): thousands, ord("."): decimal})

    def same(make):
        return lambda: (value := make(), str(value))

    texts = ["Lee, Ann", "O'Neil", '5" pipe', "a;b", "x|y", "two\nlines", "NA", "None", "Zoë", "tea"]
    return chance.choice(
        [
            amount,
            same(lambda: chance.randrange(3, 1000)),
            same(lambda: chance.choice(texts)),
            same(lambda: f"0{chance.randrange(1000, 9999)}"),
            same(lambda: f"2026-01-{chance.randrange(10, 29)}"),
        ]
    )


@pytest.mark.parametrize("seed", range(150))
def test_any_mix_of_these_habits_gives_back_what_was_written(preview, seed):
    chance = random.Random(seed)
    decimal, thousands = chance.choice([(".", ""), (".", ","), (",", ""), (",", ".")])
    makers = [random_column(chance, decimal, thousands) for _ in range(chance.randrange(1, 6))]
    rows = [[(at, str(at)), *(make() for make in makers)] for at in range(101, 101 + chance.choice([3, 8, 60]))]
    if len(rows) > 3:
        rows[4][1] = (None, "")
    has_header = chance.random() < 0.8
    names = [f"field {at}" if has_header else at for at in range(len(rows[0]))]
    file = io.StringIO()
    ending = chance.choice(["\n", "\r\n"])
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(file, delimiter=chance.choice(",;\t|"), lineterminator=ending, quoting=quoting)
    writer.writerows(chance.choice([[], [["Report"], []], [["Report", *[""] * len(makers)]]]))
    writer.writerows([names] * has_header + [[written for _, written in row] for row in rows])
    shown = preview(file.getvalue().encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"])))
    assert shown.columns() == {name: [row[at][0] for row in rows] for at, name in enumerate(names)}


@pytest.mark.parametrize("seed", range(10))
def test_advice_for_any_scramble_runs_and_gives_the_size_that_was_said(preview, seed):
    chance = random.Random(seed)
    pieces = [*',,,,;\t\n\n\n\r" ', "a", "b", "1", "02", "2.5", "NA", "Total", "é", "-", "1/2/2026", "\\"]
    for _ in range(30):
        shown = preview("".join(chance.choices(pieces, k=chance.randrange(1, 40))))
        value = shown.read()
        if size := re.search(r"a table of (\d+) rows? and (\d+) col", shown.text):
            assert value.shape == tuple(map(int, size.groups()))
