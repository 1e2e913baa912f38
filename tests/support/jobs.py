"""Calls for another thread or process to make."""

from invocant import errors, invoke
from invocant.testing import Scripted


def try_to_send():
    code = "try:\n    return send()\nexcept Reject:\n    return 'refused'"
    return invoke(Scripted([code]), send=lambda: "sent")


def refused_in_this_process():
    try:
        return try_to_send()
    except errors.UsageError as error:
        return str(error)
