"""The measurements. Each module has ``add_arguments(group)`` and ``measure(lab, args)``."""
