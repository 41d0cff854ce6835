"""A turn, written in each dialect. Every module has `whole(turn)` and `events(turn)`."""
