"""Fuzzers for the readers of bytes that come from outside. Run them with `make fuzz`.

Each target has `seeds()`, a few valid inputs; `LONGEST`, the most bytes worth trying; and
`check(data)`, which raises on a finding.
"""

TARGETS = ("stream", "usage", "splice", "bundle")
