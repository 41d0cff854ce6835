"""Works out from the agents' own logs whether probes would have paid.

`history` sorts the logged calls by cache, `lifetime` reads each cache's lifetime off its pauses,
`trial` replays them through the engine, `study` puts the figures together, and `advice` picks
one set-up. None of them reads or writes a file.
"""
