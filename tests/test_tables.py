import csv
import random

import pytest

from asczoo.errors import DataError
from asczoo.tables import HeaderError, format_table, read_table, write_table

CLEAN = {"file": ["a.wav", "b c.wav", "d.wav"], "label": ["NA", "001", "café"]}


@pytest.fixture
def read(tmp_path):
    def read(content, required=("file", "label"), optional=(), headed=True):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, required, optional, headed)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "file,label\na.wav,NA\nb c.wav,001\nd.wav,café\n",
        "\ufeffFile Name;Class\r\na.wav;NA\r\nb c.wav;001\r\nd.wav;café",
        "filename\tscene_label\ra.wav\tNA\rb c.wav\t001\rd.wav\tcafe\u0301\r",
        "My recordings,,\n\n,,\nLABEL, notes, PATH\nNA, x, a.wav\n,,\n001,, b c.wav \n   \ncafé,,d.wav\n\n",
        'sep=;\n"file";"label";\n"a.wav";"NA";\n"b c.wav";"001";\n"d.wav";"café";\n',
        "| file | label |\n|---|---|\n| a.wav | NA |\n| b c.wav | 001 |\n| d.wav | café |\n",
        "file,label\na.wav,NA\n# second day\nfile,label\nb c.wav,001,,\nd.wav,café\n",
        "```\nfile,label,seconds\na.wav,NA,1\nb c.wav,001,2\nd.wav,café,3\nTotal,,6\n```\n",
        "file,target,category\na.wav,0,NA\nb c.wav,1,001\nd.wav,2,café\n",
    ],
)
def test_tables_as_people_save_them(read, content):
    table = read(content)
    assert {"file": table.files(), "label": table.text("label")} == CLEAN


def test_short_rows_and_absent_columns_are_empty(read):
    table = read("file\tonset\na.wav\nb.wav\t2\n", ("file", "onset"), ("group",))
    assert (table.numbers("onset"), table.text("group"), "group" in table) == ([None, 2], ["", ""], False)


def test_a_single_column_may_contain_commas(read):
    assert read("filename\nrain, heavy.wav\n# 1.wav\n", ("file",)).files() == ["rain, heavy.wav", "# 1.wav"]


def test_windows_paths(read):
    assert read("file,label\ndog\\a.wav,dog\n").files() == ["dog/a.wav"]


def test_header_alone_and_rows_alone(read):
    assert len(read("file,label\n")) == 0
    table = read("0.5\t1.5\tdog\n2\t3\tcat\n", ("onset", "offset", "label"), headed=False)
    assert (table.numbers("offset"), table.rows) == ([1.5, 3], [1, 2])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("file;Onset (s)\na;1,5\nb;9,971\nc;", [1.5, 9.971, None]),
        ('file,onset\na,"0,250"\nb,"1,200"', [0.25, 1.2]),
        ("file,start\na,1.5 s\nb,1:02.5\nc,1:00:00\nd,NA\ne,1e-3", [1.5, 62.5, 3600, None, 0.001]),
    ],
)
def test_numbers(read, rows, expected):
    assert read(rows, ("file", "onset")).numbers("onset") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,onset\n\na,1\nb,soon\n", "row 4: onset 'soon' is not a number"),
        ("file,onset\na,inf\n", "row 2: onset 'inf' is not a number"),
        ("file,onset\na,20 ms\n", "row 2: onset '20 ms' is not a number"),
        ("file\tonset\na\t30\nb\t1,200\n", "row 3: .* could be 1.200 or 1200"),
        ("file;onset\na;1.234\nb;1,5\n", "row 3: .* uses points"),
        ("file,onset\na,1,5\n", "row 2: 3 cells under 2 headers"),
        ("file,onset\na,1,5\nb\n", "row 2: 3 cells under 2 headers"),
        ('file,onset\na,1\n"b,2\nc,3\n', "row 3: check the quotation marks"),
        ("file,onset,Onset\na,1,2\n", "two columns"),
        ("file,onset (ms)\na,1\n", "no onset column"),
        ("\n \n", "is empty"),
        ("file,onset\né,1".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_errors_name_the_row_and_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content, ("file", "onset")).numbers("onset")


def test_missing_things(read, tmp_path):
    with pytest.raises(HeaderError, match="no file column"):
        read("a.wav,dog\n")
    with pytest.raises(DataError, match="row 3: the file name is missing"):
        read("file,label\na.wav,dog\n,cat\n").files()
    with pytest.raises(DataError, match="Cannot read"):
        read_table(tmp_path / "none.csv", ("file",))


def test_formulas_are_written_as_text_and_read_back(tmp_path):
    labels = ["=1+1", "+x", "-5 dB", "@home"]
    write_table(tmp_path / "out.tsv", ["label", "onset", "=b"], [[label, -1.5, "a\r=c"] for label in labels])
    assert (tmp_path / "out.tsv").read_bytes().split(b"\n")[:2] == [b"label\tonset\t'=b", b"'=1+1\t-1.5\ta =c"]
    assert read_table(tmp_path / "out.tsv", ("label",)).text("label") == labels
    assert format_table(["a"], [[" =1"]]) == "a\n' =1\n"


@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path, seed):
    generator = random.Random(seed)
    alphabet = generator.choice(["ab1 ", 'ab,;|\t"\né猫 '])
    rows = [[f"x{''.join(generator.choices(alphabet, k=5))}x" for _ in range(3)] for _ in range(generator.randrange(6))]
    with (tmp_path / "t.csv").open("w", encoding=generator.choice(["utf-8", "utf-8-sig"]), newline="") as file:
        csv.writer(file, delimiter=generator.choice(",;\t|")).writerows([["label", "notes", "file"], *rows])
    table = read_table(tmp_path / "t.csv", ("file", "label"))
    assert table.columns == {"label": [row[0] for row in rows], "file": [row[2] for row in rows]}
    assert table.rows == list(range(2, len(rows) + 2))
