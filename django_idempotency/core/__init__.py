"""The claim, its steps and the purge. Nothing here knows of HTTP, DRF or Celery."""
