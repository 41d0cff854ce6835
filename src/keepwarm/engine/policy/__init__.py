"""Modes choose when to probe. The guardrails stand around whichever is in use."""
