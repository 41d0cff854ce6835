"""Works out from the agents' own logs whether probes would have paid.

`history` sorts the logged calls by cache, `lifetime` reads each cache's lifetime off its hits and
misses, `trial` replays them under the policy, `study` puts the figures together, and `actions`
ranks what the user could change.
"""
