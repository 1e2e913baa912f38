"""Calls that fail, for a process pool to import."""

from invocant import Budget, Run, invoke, invoke_many
from invocant.testing import Scripted

GIVE_UP = "raise GiveUp('unclear')"


def gives_up(folder):
    invoke(Scripted(["print('seen')", GIVE_UP]), task="Go")


def gives_up_in_a_stored_run(folder):
    with Run("once", store=f"{folder}/runs.db"):
        gives_up(folder)


def runs_out(folder):
    invoke(Scripted(lambda request: "print('seen')"), Budget(calls=2), task="Go")


def one_of_many_fails():
    model = Scripted(lambda request: f"if n == 1: {GIVE_UP}\nreturn n")
    invoke_many([{"n": n} for n in range(3)], model, task="Go")
