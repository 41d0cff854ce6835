"""`keepwarm run`: an agent in the foreground, and beside it a proxy that lives just as long."""
