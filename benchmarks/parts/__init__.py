"""The measurements. Each module has ``add_arguments(group)`` and ``measure(lab, args)``.

One that needs settings of its own for PostgreSQL has them in ``SERVER``.
"""
