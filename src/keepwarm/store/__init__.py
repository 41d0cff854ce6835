"""What outlives a process: the settings file and the ledger. Neither holds a prompt or a key."""
