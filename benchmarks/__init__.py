"""Commands that measure Invocant. README.md lists them."""
