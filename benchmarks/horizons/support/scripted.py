"""A model that plays a policy, for measuring a recipe with no real one."""

from benchmarks.horizons.support import episode_world as world
from invocant import Model, Price
from invocant.models.base import Reply, Usage

PRICE = Price(input=1, cached=0.1, output=8)  # nominal, for scripted runs


class Script:
    """A back end that plays a policy and bills it as a provider with a prefix cache would."""

    def __init__(self, policy):
        self.policy, self.bill = policy, world.Bill()

    def complete(self, request):
        text = self.policy(request.messages)
        return Reply(text, Usage(1, *self.bill(request.messages), output_tokens=len(text) // 4))


def scripted(policy, price=PRICE, **options):
    return Model(Script(policy), price=price, **options)
