"""Which recorded call a call is."""
