"""The ledger as tables, data and pages."""
