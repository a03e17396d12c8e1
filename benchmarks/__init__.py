"""The benchmark that docs/performance.rst describes. Run ``python -m benchmarks --help``."""
