"""Works out from the agents' own logs what was written to a cache twice, and what would help.

`history` sorts the logged calls by cache, `lifetime` reads each cache's lifetime off its hits and
misses, and `cache` says what was written again. `trial` and `holds` try the remedies, `study`
puts the figures together, and `actions` ranks what the user could change.
"""
