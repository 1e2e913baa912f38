"""Namespaces kept equal to their records, so that work goes on after a restart."""
