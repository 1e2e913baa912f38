import pytest

from invocant.core.feedback import feedback


@pytest.mark.parametrize(
    ("code", "error", "advice"),
    [
        ("math.pi", "NameError: name 'math' is not defined", "import math"),
        ("f(bob)", "NameError: name 'bob' is not defined", "'bob'"),
        ("return shop.find(7)['a']['b']", "KeyError: 'b'", "print(shop.find(7))"),
        ("1 / 0", "ZeroDivisionError: division by zero", "same code"),
    ],
)
def test_an_error_comes_with_the_output_so_far_and_advice(code, error, advice):
    text = feedback(code, "so far\n", error)
    assert "so far" in text and error in text
    assert advice in text.partition(error)[2]


def test_an_error_that_quotes_a_whole_input_is_shortened():
    assert len(feedback("float(text)", "", f"ValueError: could not convert {'x' * 9000}")) < 1000
