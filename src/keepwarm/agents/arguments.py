"""Just enough of an agent's command line to add to it. Nothing after `--` is an option."""

from collections.abc import Collection, Sequence


def split_at_dashes(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return list(arguments[:end]), list(arguments[end:])


def find_flag(arguments: Sequence[str], *names: str) -> str | None:
    """The first of these options that is present, with or without a value."""
    given = (word.partition("=")[0] for word in split_at_dashes(arguments)[0])
    return next((name for name in given if name in names), None)


def take_option(arguments: Sequence[str], *names: str) -> tuple[list[str], list[str]]:
    """The values that an option was given, and the arguments without it."""
    options, literal = split_at_dashes(arguments)
    values, rest = [], []
    words = iter(options)
    for word in words:
        name, equals, value = word.partition("=")
        if name in names and equals:
            values.append(value)
        elif word in names and (following := next(words, None)) is not None:
            values.append(following)
        elif word[2:] and word[:2] in names:  # As in -ckey=value.
            values.append(word[2:])
        else:
            rest.append(word)
    return values, rest + literal


def last_option(arguments: Sequence[str], *names: str) -> str | None:
    return next(reversed(take_option(arguments, *names)[0]), None)


def first_word(arguments: Sequence[str], *, valued: Collection[str] = ()) -> str | None:
    """The subcommand, or else the prompt. `valued` names the options that take a value."""
    words = split_at_dashes(take_option(arguments, *valued)[1])[0]
    return next((word for word in words if not word.startswith("-")), None)
