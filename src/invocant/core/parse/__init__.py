"""Finds the code, or the answer, in the text of a reply. Start at `parts.py`."""
