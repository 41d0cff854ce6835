"""Controlled experiments on a provider's cache, and evidence that anyone can check.

A `Protocol` is frozen before the first call. A `Runner` sends the calls that an experiment asks
for, and keeps a `Record` of each. Every score, cost and sentence is then computed from the protocol
and the records alone, which is why `verify` can compute them all again from a bundle.
"""
