"""What the proxy costs in time, processor and memory, beside other proxies. Run `make bench`."""
