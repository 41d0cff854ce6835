"""The proxy: the engine on real sockets. (`keepwarm.proxy` is the name of the public function.)

`forward` passes each request and reply on untouched, and only then hands a copy to `inspector`,
which has `events` read it on another thread. `driver` gives those events to the engine and carries
out its commands: probes through `probe`, and the ledger's rows through `ledger_writer`. A real
request waits for none of that, unless it is refused beside a probe (`right_of_way`). Everything
outside reaches a running proxy through `control`.
"""
