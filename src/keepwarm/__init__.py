"""Keep a coding agent's prompt cache warm while the agent is idle."""
