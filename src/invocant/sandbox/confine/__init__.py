"""The zygote, and what confines and ends each process that it forks."""
