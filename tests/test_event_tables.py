from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asczoo.errors import DataError
from asczoo.event_tables import read_audacity, read_durations, read_events, write_audacity, write_dcase
from asczoo.events import Event

HEADER = "filename\tonset\toffset\tevent_label\n"
EVENTS = {"in/a.wav": (Event("NA", 0.5, 1.25), Event("001", 1.0, 2.0)), "b.wav": ()}
ROWS = [("in/a.wav", 1, 2, "001"), ("in/a.wav", 0.5, 1.25, "NA"), ("b.wav", None, float("nan"), float("nan"))]
COLUMNS = dict(zip(HEADER.split(), zip(*ROWS, strict=True), strict=True))


class Frame(SimpleNamespace):
    def __getitem__(self, name):
        return self.columns[name]


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "events.txt").write_bytes(text.encode())
        return tmp_path / "events.txt"

    return write


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "in/a.wav\t0.5\t1.25\tNA\nin/a.wav\t1\t2\t001\nb.wav\t\t\t\n",
        "\ufeffGarden;;;\r\nFile;Label;Start (s);End (s)\r\n"
        "in\\a.wav;001;1;2\r\n;;;\r\nin\\a.wav;NA;0,5;1,25\r\nb.wav\r\n",
        "filename,onset,offset,event_label\nin/a.wav,0:00.5,0:01.25,NA\nin/a.wav,0:01,0:02,001\nb.wav,NA,NA,NA\n",
    ],
)
def test_tables_as_people_save_them(write, text):
    assert read_events(write(text)).by_recording() == EVENTS


@pytest.mark.parametrize(
    "source", [EVENTS, ROWS, COLUMNS, Frame(columns=COLUMNS), [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]]
)
def test_tables_in_memory(source):
    assert read_events(source).by_recording() == EVENTS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.wav\t2\t1\tdog", "offset comes before"),
        ("a.wav\t-1\t1\tdog", "negative"),
        ("a.wav\t1\t\tdog", "both an onset and an offset"),
        ("a.wav\t\t\tdog", "both an onset and an offset"),
        ("a.wav\t1\t2\t", "no label"),
        ("a.wav\tsoon\t2\tdog", "not a number"),
        ("\t1\t2\tdog", "file name is missing"),
    ],
)
def test_a_bad_row_is_named(write, row, message):
    with pytest.raises(DataError, match=f"row 3: .*{message}"):
        read_events(write(f"{HEADER}a.wav\t0\t1\tdog\n{row}\n"))


@pytest.mark.parametrize("source", [[("a.wav", 1, 2)], {"a.wav": [(1, 2, "dog")]}, [("a.wav", "x", 2, "dog")], 5])
def test_malformed_tables_in_memory_are_refused(source):
    with pytest.raises(DataError):
        read_events(source)


def test_durations(write):
    assert read_durations(write("filename;duration\na.wav;9,5\na.wav;9,5\n")) == {"a.wav": 9.5}
    with pytest.raises(DataError, match=r"row 3: a\.wav has two durations"):
        read_durations(write("filename,duration\na.wav,9\na.wav,10\n"))
    with pytest.raises(DataError, match="above zero"):
        read_durations({"a.wav": 0})


def test_audacity_labels(write):
    text = "1,500000\t2,000000\tdog, far\r\n\\\t100,000000\t4000,000000\r\n0,250000\t1,000000\t=cat\r\n"
    assert read_audacity(write(text)) == (Event("=cat", 0.25, 1), Event("dog, far", 1.5, 2))
    assert read_audacity(write("")) == ()
    for line, message in [("1\t1\tdog", "marks a point"), ("1\t2\t", "no label")]:
        with pytest.raises(DataError, match=f"row 2: .*{message}"):
            read_audacity(write(f"0\t1\tdog\n{line}\n"))


def test_a_label_does_not_become_a_formula(tmp_path):
    write_dcase(tmp_path / "out.tsv", {"a.wav": [Event("=1+1", 0, 1)]})
    assert (tmp_path / "out.tsv").read_text() == f"{HEADER}a.wav\t0.000\t1.000\t'=1+1\n"


labels = st.sampled_from(["dog", "NA", "001", "=A1", "a, b", "개 짖음", '"big" dog', '12" vinyl'])
events = st.builds(lambda k, a, b: Event(k, a / 8, (a + b) / 8), labels, st.integers(0, 10**5), st.integers(1, 99))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(["a.wav", "b c%.wav", "-1:2.wav"]), st.sets(events, max_size=4)))
def test_what_is_written_is_read_back(tmp_path_factory, table):
    path = tmp_path_factory.getbasetemp() / "round_trip.tsv"
    write_dcase(path, table)
    assert {name: set(found) for name, found in read_events(path).by_recording().items()} == table
    for listed in table.values():
        write_audacity(path, listed)
        assert set(read_audacity(path)) == listed
