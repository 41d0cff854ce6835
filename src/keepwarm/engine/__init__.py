"""Every decision that keepwarm makes: events and the time go in, commands come out.

The engine has no socket, database or clock. The proxy, the replay and the tests all drive it the
same way: call `Engine.handle`, carry out the commands, and send `Wakeup` at `Engine.wakeup_at`.
"""
