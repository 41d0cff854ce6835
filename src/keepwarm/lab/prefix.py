"""The synthetic prompt."""

from itertools import count

ANSWER = "CACHE-ANSWER-4821"
QUESTION = f"Reply with exactly: {ANSWER}"
USUAL_TOKENS = 940
FIXED, MUTATED = "ALPHA", "BRAVO"

# The salt comes first, so that two samples share no more than their first few tokens.
_OPENING = "Sample: {salt}\nMarker: {marker}\nThe lines below are filler. Ignore them.\n"
_TOKENS_AROUND_FILLER = 40
# Common three-letter words are one token, and with their space four bytes, in any tokenizer.
_COLUMNS = (
    ("the", "one", "our", "his", "her"),
    ("old", "new", "big", "red", "hot", "wet", "sad"),
    ("man", "dog", "cat", "boy", "cow", "fox", "pig", "kid", "rat", "ant", "fly"),
    ("saw", "had", "got", "met"),
    ("the", "any", "its"),
    ("box", "car", "bag", "map", "cup", "key", "pen", "bed", "hat", "egg", "net", "toy", "bus"),
)
_CLAUSES_IN_LINE = 4


def template(tokens: int) -> str:
    """A prefix that, with the question, comes to about this many tokens."""
    lines = [_OPENING]
    clauses = (" ".join(words[n % len(words)] for words in _COLUMNS) for n in count())
    for _ in range(round((tokens - _TOKENS_AROUND_FILLER) / (_CLAUSES_IN_LINE * 7))):
        lines.append(" and ".join(next(clauses) for _ in range(_CLAUSES_IN_LINE)) + " too\n")
    return "".join(lines)


def filled(template: str, salt: str, marker: str) -> str:
    return template.replace("{salt}", salt, 1).replace("{marker}", marker, 1)
