"""What observations teach: how long a cache keeps an entry, and how long a user stays idle."""
