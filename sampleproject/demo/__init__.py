"""``python -m demo``. Nothing here is part of the accounting API: leave it behind when copying."""
