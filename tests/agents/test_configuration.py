import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.agents.configuration import find_flag, first_word, take_option

words = st.lists(st.sampled_from(["-c", "--config", "--config=a", "-cb", "x", "-v", "", "=", "--"]))


@pytest.mark.parametrize("spelling", ["-c k=v", "-ck=v", "-c=k=v", "--config k=v", "--config=k=v"])
def test_an_option_is_found_in_every_spelling(spelling):
    arguments = ["before", *spelling.split(), "after"]
    assert take_option(arguments, "-c", "--config") == (["k=v"], ["before", "after"])


def test_an_option_without_its_value_is_left_for_the_agent_to_refuse():
    assert take_option(["x", "--settings"], "--settings") == ([], ["x", "--settings"])


def test_an_options_value_is_no_subcommand():
    assert first_word(["-m", "login", "--quiet", "exec"], valued=["-m"]) == "exec"


@given(words, words)
def test_nothing_after_two_dashes_is_an_option(options, literal):
    arguments = [*options, "--", *literal]
    values, rest = take_option(arguments, "-c", "--config")
    assert values == take_option(options, "-c", "--config")[0]
    assert rest[-len(literal) - 1 :] == ["--", *literal]
    assert find_flag(arguments, "-v") == find_flag(options, "-v")
