"""Bytes in, facts out: what a request asks for, and what a reply cost. No I/O happens here."""
