import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.why.differences import gaps
from keepwarm.why.excerpts import excerpts
from keepwarm.why.shapes import shape_of

SECRETS = [
    "sk-ant-api03-madeUp0123456789",
    "ghp_madeUp0123456789",
    "AKIAMADEUP0123456789",
    "eyJhbGciOiJIUzI1NiJ9.madeUp.madeUp",
    "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
    "gsk_madeUpmadeUp012345",
    "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
    "mAdE1up2X-q3Rs4tU5v_w6Xy7zA8b-c9De0fG",
]


@pytest.mark.parametrize("secret", SECRETS)
@given(before=st.integers(0, 200), changed=st.integers(6, 19))
def test_no_part_of_a_key_shows_wherever_the_line_is_cut(secret, before, changed):
    other = secret[:changed] + "7" + secret[changed + 1 :]
    old, new = excerpts(*([f"{'x ' * before}{key} and more"] for key in (secret, other)))
    shown = "\n".join(old + new)
    assert not [n for n in range(len(secret) - 4) if secret[n : n + 5] in shown]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('"password": "two words"', '"password": [masked]'),
        ("DB_PASSWORD=P@ssw0rd2026!", "DB_PASSWORD=[masked]"),
        ("export DB_TOKEN=plum tart", "export DB_TOKEN=[masked]"),
        ("Authorization: Bearer abcdefgh", "Authorization: [masked]"),
        ("Cache at redis://:plum@db", "Cache at [masked]"),
        ("mysql -pplum shop", "mysql -p[masked]"),
        ("**API key**: `abcdefgh`", "**API key**: [masked]"),
        ("Use swordfish as the password.", "[masked]"),
        ("Use swordfish as the API key", "[masked]"),
        ("Sign in as ann with swordfish", "[masked]"),
        ("数据库密码是swordfish", "[masked]"),
        ("Get in as ann with Summer-2026 today", "Get in as ann with [masked] today"),
        ("Request 3f2b8c1e-aaaa-4bbb-8ccc-1234567890ab at 2026-12-29T10:00:00.123Z", None),
        ("src/components/UserProfileCard/useAvatarUrl.tsx", None),
        ("max_tokens: 100000", None),
        ("Working directory: /tmp/pytest-of-ann/pytest-12/shop", None),
        ("The author passes each keyword to the README's parser!", None),
    ],
)
def test_the_user_sees_the_words_but_no_value_that_may_be_a_credential(text, shown):
    assert excerpts([], [text]) == ([], [shown or text])


def test_a_value_on_the_line_after_its_name_is_hidden():
    assert excerpts(["  plum"], ["  fig"], above=["password: |"]) == (["[masked]"], ["[masked]"])
    assert excerpts([], ["name: DB_PASS", "value: fig"])[1] == ["[masked]", "[masked]"]


@pytest.mark.parametrize(
    ("text", "is_hidden"),
    [
        ("## Passwords for staging\n\n- ann: plum\n- bob: fig", True),
        ("Accounts\n| user | password | host |\n|---|---|---|\n| bob | fig | db |", True),
        ("secrets:\n  staging:\n    bob: fig", True),
        ("Keep secrets out of logs.\nFruit:\n- plum\n- fig", False),
        ("Rules:\n- Keep secrets out of logs.\n- Eat a fig.", False),
    ],
)
def test_a_list_or_a_table_of_passwords_is_hidden(text, is_hidden):
    *above, line = text.splitlines()
    assert excerpts([], [line], above)[1] == ["[masked]" if is_hidden else line]


@pytest.mark.parametrize(
    ("line", "other", "shape"),
    [
        ("Today's date: Mon Dec 28 2026", "Today's date: Tue Dec 29 2026", None),
        (
            "Built at 2026-12-29T10:00:00+01:00 by ann",
            "",
            "[2 words] 2026-12-29T10:00:00+01:00 [2 words]",
        ),
        ("Read /home/ann/shop/AGENTS.md first", "", "[1 word] AGENTS.md [1 word]"),
        ("Work in /tmp/a now", "Work in /tmp/b now", "[2 words] [1 changed path] [1 word]"),
        ("Use tabs for this", "Use spaces for this", "[1 word] [1 changed word] [2 words]"),
        ("3f2b8c1e-aaaa-4bbb-8ccc-1234567890ab 4711", "", "[1 id] [1 number]"),
        ("https://example.com/plum/a.md plum-2026-12-29", "", "[1 URL] [1 id]"),
        ("<date>Dec 28, 2026</date> <user>ann</user>", "", "…Dec 28, 2026… [1 word]"),
        ('{"now":"2026-12-28T10:00:00Z","user":"ann"}', "", "…2026-12-28T10:00:00Z…"),
        ("Monkey Marzipan 1 2026", "", "[2 words] [2 numbers]"),
    ],
)
def test_a_log_gets_dates_and_file_names_and_the_shape_of_the_rest(line, other, shape):
    assert shape_of(line, other) == (shape or line)


@given(st.lists(st.text(), max_size=6), st.lists(st.text(), max_size=6))
def test_what_is_shown_is_short_and_printable(removed, added):
    for side in excerpts(removed, added):
        assert len(side) <= 4
        assert all(line.isprintable() and len(line) <= 78 for line in side)


@given(st.lists(st.integers(0, 9)), st.lists(st.integers(0, 9)))
def test_the_gaps_turn_one_sequence_into_the_other(old, new):
    patched = list(old)
    for gap in reversed(list(gaps(old, new))):
        patched[gap.old.start : gap.old.stop] = new[gap.new.start : gap.new.stop]
    assert patched == new
