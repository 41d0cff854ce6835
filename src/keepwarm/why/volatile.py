"""Times and ids, which programs put in prompts and which differ from one request to the next."""

import re

_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d"
_MONTH = r"""(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?
    |Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\.?"""
_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,?"
_DATE = rf"""(?:{_WEEKDAY}\ )? (?: 20\d\d[-/][01]\d[-/][0-3]\d | [0-3]?\d[/.][0-3]?\d[/.]20\d\d
    | {_MONTH}\ [0-3]?\d,?\ 20\d\d | [0-3]?\d\ {_MONTH}\ 20\d\d )
    | {_WEEKDAY}\ {_MONTH}\ [0-3]?\d"""
_ON_A_DATE = rf",?[T\ ]{_CLOCK}(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?"
_TIME_OF_DAY = rf"{_CLOCK}(?::[0-5]\d(?:\.\d+)?|\ ?[AP]M)"
TIME = rf"(?:{_DATE})(?:{_ON_A_DATE})? | {_TIME_OF_DAY}"
UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
VOLATILE = re.compile(
    rf"""(?<![A-Za-z0-9]) (?:
        (?P<id> {UUID}
            | (?=[a-f]{{0,63}}\d)(?=\d{{0,63}}[a-f])[0-9a-f]{{24,64}}
            | (?:req|sess|session|run|trace|user)[-_](?=[A-Za-z]{{0,63}}\d)[A-Za-z0-9]{{8,64}} )
      | (?P<date> {_DATE} ) (?P<time> {_ON_A_DATE} )?
      | {_TIME_OF_DAY} | 1[6-9]\d{{8}}(?:\d{{3}}|\.\d+)?
    ) (?![A-Za-z0-9])""",
    re.VERBOSE,
)


def is_date(found: re.Match[str]) -> bool:
    return bool(found["date"]) and not found["time"]
