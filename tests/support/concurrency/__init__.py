"""For races and crashes: forked workers that run today's entrances, and events between them.

A test that uses them has the mark ``staged``, from marks.py. Its fixtures are in fixtures.py.
"""
