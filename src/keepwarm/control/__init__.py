"""A proxy as other processes see it: how one is described, found, asked and shown.

A status line runs `hook` every few seconds, so that and `registry` must stay quick to import.
"""
