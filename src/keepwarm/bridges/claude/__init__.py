"""What only Claude Code's mod needs."""
