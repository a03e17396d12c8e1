"""The view under each peer. A module imports only in its peer's environment."""
