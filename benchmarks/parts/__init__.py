"""The measurements. Each module has ``measure(lab, args)``, which gives its ``Findings``."""
