import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.errors import KeepwarmError
from keepwarm.replay.trace import Recording, TraceRow, read_trace

HEADER = (
    "source,user,session,t_start_s,duration_s,prompt_tokens,reusable_tokens,output_tokens,"
    "ended_with,kind\n"
)
CLEAN = (
    HEADER
    + "x,,a,0.0,7.5,71175,0,169,tool_use,main\n"
    + "x,,a,1200.5,9.0,72762,71168,296,end_turn,main\n"
    + "x,zoë,b,3.0,1.0,9000,0,10,unknown,subagent\n"
)
EXPECTED = [
    Recording(
        "a",
        [
            TraceRow(0, 7.5, 71175, 0, 169, "tool_use"),
            TraceRow(1200.5, 9, 72762, 71168, 296, "end_turn"),
        ],
        source="x",
    ),
    Recording("b", [TraceRow(3, 1, 9000, 0, 10, "unknown")], "zoë", "x", subagent=True),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "trace.csv"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path)

    return read


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "clean": CLEAN,
    "gzipped under a plain name": gzip.compress(CLEAN.encode(), mtime=0),
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "a line that names the delimiter": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "blank line above semicolons": "\n" + CLEAN.replace(",", ";"),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "empty rows and columns": each_line(lambda line: line + ",,") + ",,,,\n\n",
    "columns reordered": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "spaces and capitals": CLEAN.replace(",", ", ").replace("kind", "Kind").replace("main", "Main"),
    "exponents": CLEAN.replace(",10,", ",1.00E+01,")
    .replace("9000", "9e3")
    .replace("1200.5", "1.2005E+03"),
    "counts as floats": CLEAN.replace("71175", "71175.0"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_trace_reads_the_same_however_it_was_saved(read, form):
    assert read(SAVED[form]) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",duration_s", "", "line 1: .* has one of each: duration_s$"),
        ("source,", "My trace\nsource,", "line 1: the file must start with a header"),
        (",kind", ",kind,user", "line 1: .* has one of each: user$"),
        ("72762", "lots", "line 3: prompt_tokens is 'lots'"),
        ("72762", '"72,762"', "line 3: prompt_tokens is '72,762'.*thousands separator"),
        ("9000", "9.000", "line 4: prompt_tokens is '9.000'"),
        ("72762", "7.28E+01", "line 3: prompt_tokens .* a whole number"),
        ("72762", "1E+999", "line 3: prompt_tokens .* from 0 to"),
        ("72762", "7.28E+04", "line 3: prompt_tokens .* lost its last digits"),
        ("1200.5", "1.80E+09", "line 3: t_start_s .* lost its last digits"),
        ("72762", "72,762", "line 3: 11 cells, where the header has 10"),
        ("1200.5", '"1,200"', "line 3: t_start_s is '1,200'"),
        ("1200.5", "nan", "line 3: t_start_s is 'nan'"),
        ("1200.5", "1798000000000", "line 3: t_start_s .* expected seconds"),
        ("7.5", "-1", "line 2: duration_s is '-1'"),
        ("a,0.0", "a,5000", "line 3: the rows of session a .* in time order"),
        ("subagent\n", "subagent\nx,,a,9999,1,1,1,1,unknown,main", "line 5: .* must be adjacent"),
        ("71168", "99999", "line 3: reusable_tokens 99999 is more than prompt_tokens"),
        ("end_turn", "\x1b[2J", r"line 3: ended_with is '\\x1b\[2J'"),
        (",b,", ",,", "line 4: session is empty"),
        (",10,unknown,subagent", "", "line 4: 7 cells"),
        pytest.param("zoë", "z" * 20_000, "line 4: longer than", id="long line"),
    ],
)
def test_a_fault_is_named_with_its_line(read, old, new, message):
    with pytest.raises(KeepwarmError, match=message):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no requests"),
        (HEADER, "holds no requests"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
        (CLEAN.encode("cp1252"), "save it as CSV UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "damaged gzip"),
    ],
    ids=["empty", "header only", "UTF-16", "Windows-1252", "cut gzip"],
)
def test_a_file_that_cannot_be_read_names_the_cause(read, content, message):
    with pytest.raises(KeepwarmError, match=message):
        read(content)


@given(st.integers(0, len(CLEAN)), st.integers(0, 8), st.binary(max_size=8))
def test_damage_gives_sound_rows_or_a_message(read, place, removed, inserted):
    clean = CLEAN.encode()
    try:
        recordings = read(clean[:place] + inserted + clean[place + removed :])
    except KeepwarmError as error:
        assert "trace.csv" in str(error)
    else:
        for recording in recordings:
            assert recording.rows == sorted(recording.rows, key=lambda row: row.t_start_s)
            assert all(0 <= row.reusable_tokens <= row.prompt_tokens for row in recording.rows)
