"""Proxies that live just as long as their owner: an agent under `run`, or a Python program."""
