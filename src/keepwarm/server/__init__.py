"""Runs the engine on real sockets.

`forward` passes each request and reply on untouched, and only then hands a copy to `observer`,
which reads it on another thread. `keeper` gives the resulting events to the engine and carries
out its commands: probes through `prober`, and the ledger's rows through `books`. Nothing past
`forward` can delay or fail a real request.
"""
