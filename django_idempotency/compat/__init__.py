"""Where we reach into Django and its libraries: names with an underscore, closures and patches.

There is a module for each library. A test checks each use, so a change there fails the suite.
"""

from django_idempotency.compat import asgiref, decorators, django, drf, ninja

__all__ = ["asgiref", "decorators", "django", "drf", "ninja"]
