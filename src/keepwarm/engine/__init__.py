"""Every decision that keepwarm makes: events and the time go in, commands come out.

The engine has no socket, file, database or clock. The proxy and the tests drive it alike: call
`Engine.handle`, carry out the commands, and send `Wakeup` at `Engine.wakeup_at`. Nothing else
changes its state. The replay keeps the time itself, and shares the policy and what it learns.

Theory
======

A provider keeps *entries*. Each is a prefix of some prompt, and lives for a lifetime after its last
use. A call reads the longest live entry that it can reach, which restarts that entry's clock, and
writes the rest of its prompt. The provider knows nothing of sessions, processes or probes. Our
model of it (`cache`) also notes who used an entry, and keeps two last uses for each:

- the real one, which every call moves, whoever sent it;
- the unprobed one, which it would have if no probe had ever been sent. Only real requests move
  it. These together are the *shadow cache*.

Every question about a cache is a question to that model:

- When is a probe due? A margin before the real clock runs out (`schedule`, `policy`).
- What could it save? The tokens that expire with that clock, and that no other entry holds.
- Why did a request miss? The clock had run out, or else its prompt had changed (`outcomes`).
- What did probes save? What a request read, less what the shadow cache had for it (`rescues`).

A *conversation* adds only what the provider cannot know: which request to replay, and what its user
is doing (`conversations`, `tracker`). The engine prices each call, and the ledger keeps the
totals. Between two readings of the ledger, the engine adds a session's probes to what it has spent.

An example
==========

Entries live for 300 s. A read costs $0.30 a million tokens, and a write $3.

    time  call                        real clock  unprobed clock  ledger
       0  a prompt of 100,000 tokens           0               0
      40  the agent's suggestion              40              40
     320  a probe                            320              40  spent $0.03
     600  a probe                            600              40  spent $0.03
     700  the next prompt                    700             700  saved $0.27

The suggestion is no turn, so the first prompt stays the one to replay, and the user counts as idle
since its reply. But the suggestion read the entry, so the probe is due at 320 and not at 280. At
700 the entry is 100 s old and the prompt reads all of it. In the shadow cache it is 660 s old, and
the prompt would have written it again. The net is $0.21. Had another terminal read the same prefix
at 500, it would have moved both clocks: no second probe, and no credit for the first.

What is awkward
===============

A lifetime is a belief (`keepwarm.learning`), so a credit is weighed by the chance that the entry
would have lived anyway. Replies count only whole prompts, so a prefix has its share by size. A call
that shows no usage may or may not have moved a clock; its entry's age then teaches nothing.
"""
