"""An app whose operations all stop halfway, for tests of recovery in other processes."""
