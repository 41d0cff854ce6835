"""The proxy's side of the Pi extension, which passes on what Pi says and decides nothing."""
