"""The Django project under test. It runs in worker processes, in any contender's environment."""
