"""An assistant that remembers each person from one process to the next: python remember.py NAME MESSAGE"""

import sys

from invocant import Agent, Budget

agent = Agent("You are a personal assistant. Answer briefly. If you cannot find something, say so and do not guess.")


def reply(name: str, message: str) -> str:
    session = agent.session(f"assistant-{name}", owner=name)
    return session.send(message, str, Budget(calls=20))


if __name__ == "__main__":
    print(reply(*sys.argv[1:]))
