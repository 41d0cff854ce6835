"""A proxy as other processes see it: how one is started, found, asked and shown.

Everything here is quick to import, since a status line runs it every few seconds.
"""
