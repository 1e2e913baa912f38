"""References in a checkpoint of release 0.1.0, which says nothing of their objects' classes."""

from released.test_version_1 import evaluate, old, same_python  # noqa: F401


@same_python
def test_they_have_the_class_and_the_text_of_their_objects(old):  # noqa: F811
    expected = {
        "str(the_shop)": "<Shop object>",
        "type(the_shop).__name__": "Shop",
        "[the_shop == shop, the_shop != shop, len({the_shop, shop})]": [True, False, 1],
        "the_shop.price(item)": 300,
    }
    assert evaluate(old.session("variables"), expected) == expected
