"""The proxy: the engine on real sockets. (`keepwarm.proxy` is the name of the public function.)

`forward` passes each request and reply on untouched, and only then hands a copy to `inspect`,
which reads it on another thread. `driver` gives the resulting events to the engine and carries
out its commands: probes through `probe`, and the ledger's rows through `ledger_writer`. Nothing
past `forward` can delay or fail a real request.
"""
