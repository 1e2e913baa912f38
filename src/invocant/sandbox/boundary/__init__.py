"""What crosses into the sandbox, what stays in the host, and what model code may do with that."""
