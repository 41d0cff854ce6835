"""Made-up users, played through the real proxy against the simulator, skipping idle time."""
