"""Results as tables and a chart."""
