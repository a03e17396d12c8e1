"""The keys and arguments of functions and tasks. Nothing here knows of HTTP or Celery."""
