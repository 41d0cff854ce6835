"""Made-up users, played through the real proxy against the simulator, with their pauses skipped."""
