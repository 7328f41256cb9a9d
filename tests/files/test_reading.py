"""However a file spells its events, the result is the clean file's, or a message says why not."""

import gzip
import json
from pathlib import Path

import duckdb
import pytest

from lagwise.config.schema import Config
from lagwise.files.reading import read_files
from lagwise.files.request import Request

NOON_MS = 1_710_504_000_000  # 2024-03-15T12:00:00Z
CLEAN = "id,ts,arm\n007,1710504000000,a\n9223372036854775809,1710504001000,é\n"
EVENTS = [
    {"id": "007", "ts": NOON_MS, "arm": "a"},
    {"id": "9223372036854775809", "ts": NOON_MS + 1000, "arm": "é"},
]
LINES = "".join(json.dumps(event) + "\n" for event in EVENTS)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*paths, kind="impressions", **options):
    with read_files(Request(*paths, **options)) as files:
        return [
            {field: value for field, value in zip(columns, row, strict=True) if value is not None}
            for batch in files.batches(Config())
            for own, columns, _ in batch
            if own == kind
            for row in zip(*columns.values(), strict=True)
        ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace("\n", "\r\n", 1),
        CLEAN.replace("id,ts,arm", '"ID"," Ts ","Arm"'),
        '"Export, of\nviews"\n\n' + CLEAN.replace("\n", "\n\n,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ',"two\nlines"\n'),
        gzip.compress(CLEAN.encode()),
        LINES,
        LINES.replace("\n", "\r"),
        "\ufeff\n" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace('"9223372036854775809"', "9223372036854775809"),
        json.dumps(EVENTS[::-1], indent=2),
        json.dumps(EVENTS),
    ],
)
def test_spellings_of_a_file(write, content):
    assert read(write("it's [1] $p0.txt", content)) == EVENTS


def test_parquet_with_its_own_types_and_nested_columns():
    duckdb.execute("""COPY (SELECT {'id': 9223372036854775807} AS "re""quest", 7.0::DOUBLE AS arm,
        TIMESTAMPTZ '2024-03-15 14:00:00.0019+02' AS ts) TO 'views.parquet'""")
    assert read("views.parquet", maps=['id=re"quest.id']) == [
        {"id": "9223372036854775807", "ts": NOON_MS + 1, "arm": "7"}
    ]


def test_several_files_in_different_formats_are_sorted_together(write):
    write("logs/a.jsonl", EVENTS[1:])
    write("logs/b.csv", "arm;id;ts\na;007;2024-03-15 12:00\n")
    write("logs/c.csv", "")
    assert read("logs/*") == EVENTS
    write("logs/_SUCCESS", "done")
    assert read("logs") == EVENTS


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("2024-03-15T12:00:00Z", {}),
        ("2024-03-15T14:00:00.0009+02:00", {}),
        ("2024-03-15 07:00:00 -0500", {}),
        ("2024/03/15 12:00", {}),
        ("15.03.2024 12:00:00", {}),
        ("3/15/2024 12:00 PM", {}),
        ("Mar 15, 2024 12:00", {}),
        ("Fri, 15 Mar 2024 12:00:00 GMT", {}),
        ("20240315120000", {}),
        ("15|03|24 12h", {"time_format": "%d|%m|%y %Hh"}),
        ("1710504000.0009", {"time_unit": "s"}),
        ("1710504000000999999", {"time_unit": "ns"}),
        ("1710504000000.0", {}),
    ],
)
def test_spellings_of_a_time(write, text, options):
    assert read(write("i.csv", f'ts,arm\n"{text}",a\n'), **options)[0]["ts"] == NOON_MS


def test_many_files(write, monkeypatch):
    monkeypatch.setattr("lagwise.files.staging.FILES_IN_A_QUERY", 2)
    for number in range(5):
        write(f"logs/{number}.csv", f"ts,arm,propensity\n{9 - number},a,{'1' * (number == 4)}\n")
    expected = [{"id": str(5 - place), "ts": 5 + place, "arm": "a"} for place in range(5)]
    assert read("logs") == [expected[0] | {"propensity": 1}, *expected[1:]]


def test_one_clear_date_settles_the_order_of_its_column(write):
    events = read(write("i.csv", "ts,arm\n01/03/2024,a\n15/03/2024,a\n"))
    assert events[1]["ts"] - events[0]["ts"] == 14 * 86_400_000


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["19,9", "1.234,5", "1.234"], {}, [19.9, 1234.5, 1234]),
        (["$1,234.50", "1,234", "(2.5)", "3-"], {}, [1234.5, 1234, -2.5, -3]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["0,125", "NULL", "1 000"], {}, [0.125, None, 1000]),
    ],
)
def test_spellings_of_a_number(write, cells, options, values):
    rows = "".join(f"1;{NOON_MS};{cell}\n" for cell in cells)
    files = write("i.csv", CLEAN), write("c.csv", "impression_id;ts;value\n" + rows)
    assert [event.get("value") for event in read(*files, kind="conversions", **options)] == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ts,arm\n01/02/2024,a\n03/04/2024,a\n", "line 2: '01/02/2024' could have the day or"),
        ("ts,arm\n13/02/2024,a\n02/14/2024,a\n", "has the day first, but '02/14/2024' on line 3"),
        ("ts,arm\n13/02/24,a\n", "a year of two digits"),
        ("ts,arm\n1710504000,a\n", "--time-unit s"),
        ("ts,arm\n1710504000000000,a\n", "--time-unit us"),
        ("ts,arm\n45366.5,a\n", "spreadsheet's count of days"),
        ("ts,arm\n" + "45366,a\n" * 4, "spreadsheet's count of days"),
        ("ts,arm\nnoon,a\ndusk,a\ndawn,a\n", "--time-format"),
        ("ts;arm;reward\n5;a;1,234\n", "--decimal"),
        ("ts;arm;reward\n5;a;1.234\n", "--decimal"),
        ("ts;arm;reward\n5;a;1,5\n5;a;2.5\n", "decimal point on line 3"),
        ("time,banner\n5,a\n", "--map ts=COLUMN,arm=COLUMN. It has 'time', 'banner'"),
        ('{"ts": 5, "banner": "a"}\n', "--map arm=COLUMN"),
        ("ts,arm,arm\n5,a,b\n", "two columns named 'arm'"),
        ('ts,arm\n5,"a\n6,b\n7,c\n', "line 2: a quote opens"),
        ("ts,arm\n", "no events"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.encode("latin-1"), "UTF-8"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (b"PK\x03\x04....", "spreadsheet"),
        (b"PAR1 and no more", "damaged Parquet"),
        ("[" * 100_000, "not JSON Lines"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_cannot_be_read_for_certain_is_refused(lagwise, write, content, message):
    code, out, err = lagwise("join", write("events", content))
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["i.csv", "--map", "arm=arn"], "did you mean 'arm'?"),
        (["i.csv", "--map", "propensty=ts"], "did you mean 'propensity'?"),
        (["i.csv", "--map", "arm"], "NAME=VALUE"),
        (["i.csv", "--where", "arm=z"], "no row passes"),
        (["i.csv", "--window", "2h", "--horizon", "1h"], "no longer than the horizon"),
        (["i.csv", "--outcomes", "i.csv"], "is an input"),
        (["i.csv", "--outcomes", "o.xlsx"], "must end in"),
        (["i.csv", "--config", "none.toml"], "cannot read none.toml"),
        (["i.csv", "--time-format", "%Q"], "time format"),
        (["s3://bucket/i.csv"], "only local files"),
        (["i.csv", "--map", "conversions.ts=ts"], "map `converted_at`"),
        (["i.csv", "--as-of", "1710504000"], "the events run from 2024-03-15"),
        (["j.csv"], "no file at j.csv"),
    ],
)
def test_wrong_options(lagwise, write, arguments, message):
    write("i.csv", CLEAN)
    code, _, err = lagwise("join", *arguments)
    assert code == 2
    assert message in err
    assert Path("i.csv").read_text() == CLEAN


def test_bad_rows_are_listed_by_their_line(lagwise, write):
    rows = f"""title

id,ts,arm,note
1,{NOON_MS},a,"two
lines"

2,soon,a,
3,{NOON_MS},,
4,{NOON_MS},a,b,c,d
1.23457E+18,{NOON_MS},a,
5,{NOON_MS * 9},a,
6,{NOON_MS + 5},a
7,{NOON_MS // 1000},a
"""
    good = json.dumps({"impression_id": 1, "ts": NOON_MS})
    lines = [good, "", "{cut", "[1]", good[:-1] + ', "value": "2"}', good[:-1] + ', "value": NaN}']
    files = write("i.csv", rows), write("c.jsonl", "\n".join(lines))
    report = lagwise("join", *files, "--json", "--rejects", "bad.jsonl").json
    assert (report["impressions"]["accepted"], report["conversions"]["joined"]) == (2, 1)
    assert report["files"]["as_of_ms"] == NOON_MS + 5
    expected = [
        ("c.jsonl", 3, "not valid JSON"),
        ("c.jsonl", 4, "not a JSON object"),
        ("c.jsonl", 5, "must be a number"),
        ("c.jsonl", 6, "finite"),
        ("i.csv", 7, "soon is not a time"),
        ("i.csv", 8, "`arm` is missing"),
        ("i.csv", 9, "more cells"),
        ("i.csv", 10, "lost digits"),
        ("i.csv", 11, "in the future"),
        ("i.csv", 13, "coarser unit"),
    ]
    for reject, (file, line, reason) in zip(report["files"]["rejects"], expected, strict=True):
        assert (reject["file"], reject["line"]) == (file, line)
        assert reason in reject["reason"]
    assert len(Path("bad.jsonl").read_text().splitlines()) == len(expected)
    assert "i.csv, line 7: `ts` soon is not a time" in lagwise("join", *files).out
