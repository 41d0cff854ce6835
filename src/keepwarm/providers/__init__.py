"""What each provider promises and charges. The facts are data, in `providers.toml`."""
