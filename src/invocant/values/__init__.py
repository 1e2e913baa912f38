"""What the host and the sandbox share. It imports nothing of either's."""
