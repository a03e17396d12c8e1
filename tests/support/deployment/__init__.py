"""A whole project under gunicorn and Celery, on servers that the test starts.

A test that uses it needs the fixture ``own_connections``.
"""
