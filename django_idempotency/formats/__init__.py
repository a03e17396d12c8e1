"""Everything that is frozen: digests, fingerprints, stored results and their encryption.

Rows outlive a deploy, so a change here can make a retry run twice. tests/upgrading/ pins it.
"""
