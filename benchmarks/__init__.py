"""The benchmark that benchmarks/README.rst describes. Run ``python -m benchmarks --help``."""
