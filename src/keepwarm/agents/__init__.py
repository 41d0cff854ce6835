"""One file or folder per agent: how to start it behind the proxy, and how to read its logs."""
