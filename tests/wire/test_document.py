import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.wire.compression import compress, decompress
from keepwarm.wire.document import Document, Unreadable

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-99, 99) | st.text(st.characters(), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)
NAMES = st.sampled_from(["stream", "max_tokens", "messages", "é", 'a"b', ""])


@given(st.dictionaries(NAMES, VALUES), st.sampled_from([None, 0, 2]))
def test_a_splice_changes_what_it_is_told_to_and_keeps_every_other_byte(fields, indent):
    spliced = Document(json.dumps(fields, indent=indent).encode()).splice(
        {"max_tokens": 1}, ["stream"]
    )
    kept = {
        name: value for name, value in json.loads(json.dumps(fields)).items() if name != "stream"
    }
    assert list(json.loads(spliced).items()) == list((kept | {"max_tokens": 1}).items())
    for name in fields.keys() - {"stream", "max_tokens"}:
        member = json.dumps({name: fields[name]}, indent=indent)[1:-1].strip()
        assert member.encode() in spliced


def test_odd_spacing_numbers_and_lone_surrogates_survive_a_splice():
    body = rb' { "stream" :true , "b":[1.0,1E2 ,"\ud83d \\ud83d\ude00"],"max\u005ftokens" : 9 }  '
    expected = rb' { "b":[1.0,1E2 ,"\ud83d \\ud83d\ude00"],"max\u005ftokens" : 1 }  '
    assert Document(body).splice({"max_tokens": 1}, ["stream"]) == expected


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"a":',
        b'{"a":NaN}',
        b'{"a":1,"a":2}',
        b'{"a":1,"b":2,"a":1}',
        b'{"a":12,"a":1}',
        b'{"\xff":1}',
        b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    ],
    ids=lambda body: repr(body[:24]),
)
def test_what_cannot_be_read_for_certain_is_unreadable(body):
    with pytest.raises(Unreadable):
        Document(body)


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "br", "zstd"])
def test_decompression_is_bounded_and_names_damage(encoding):
    bomb = compress(b" " * 2**24, encoding)
    assert len(decompress(bomb, encoding.upper())) == 2**24
    with pytest.raises(Unreadable, match="more than 1 MB"):
        decompress(bomb, encoding, limit=2**20)
    with pytest.raises(Unreadable, match="damaged"):
        decompress(b"\xff not compressed at all", encoding)


def test_gzip_in_several_members_is_read_whole():
    assert decompress(gzip.compress(b"one ") + gzip.compress(b"two"), "gzip") == b"one two"
