"""The proxy's side of what runs inside an agent: a plugin, an extension or a status line.

A bridge turns the agent's words into calls of `server.control.Control`, and reaches nothing else
of a running proxy. The agent's side is in `agents`.
"""
