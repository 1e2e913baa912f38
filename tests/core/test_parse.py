import random
import subprocess
import sys
import warnings

import pytest

from invocant.core.parse.unmarked import code_of

F = "```"
PROGRAMS = [
    "return 8",
    'print("x")\nreturn 1',
    "total",
    "42",
    "df.head()",
    "a + b",
    "await fetch()",
    f's = """a\n{F}\nb"""\nreturn s.count("\\n")',
    f"s = '''\n{F}python\nreturn 1\n{F}\n'''\nreturn s",
    f'return text.split("{F}")[1]',
    'return "<think>a</think>"',
    'return text.split("</think>")[-1]',
    'prompt = f"""Reason in\n<think>\ntags. It\'s fine.\n</code>\nOutput:\n"""\nreturn prompt',
    'return invoke(task="""\nDo the thing now.\n  \nThen stop.\n""")',
    f"# Drop the {F} and </think> marks. It's simple.\nreturn 1",
    "def f(x):\n    '''Add one to it.'''\n\n    return x + 1\n\nreturn f(1)",
    "X, y = load()\nTotal = sum(y)\nReport(total=Total)",
    "values = [\n1,\n-2,\n]\nreturn values",
    "x = 1 + \\\n2\nreturn x",
    "@dataclass\nclass A:\n    Name: str",
    "match x:\n    case 1:\n        return 2",
    "größe = 3\nreturn größe",
    "count: int = 3\nname: str\nreturn count",
    "x = 1\nTotal, = f()\nNone if x else g()",
    # Syntax errors are for the model to see.
    "return sum(x",
    "for x in my big list:\n    print(x)",
    "x = 1\nretrun x",
    "x = 1\nretrun len of x",
    "x = 1\nReturn x",
    'print "hello"',
    's = """never closed\nreturn s',
]
WRAPPERS = [
    "{}",
    "\n\n{}\n",
    f"{F}python\n{{}}\n{F}",
    f"{F}\n{{}}\n{F}",
    f"{F} Python3 title=a.py\n{{}}\n{F}",
    f"{F}repl\n{{}}",
    f"`{F}py\n{{}}\n`{F}",
    "~~~python\n{}\n~~~",
    "<code>\n{}\n</code>",
    f"<code>\n{F}python\n{{}}\n{F}\n</code>",
    f"Here's what I'll run: {F}python\n{{}}\n{F}\nThat's all.",
    "Let me work it out.\n\n{}",
    f"<think>\nIt's easy.\n{F}python\nreturn 1\n{F}\n</think>\n{{}}",
    f"I'd try\n{F}python\nreturn 1\n{F}\nbut it's wrong.</think>\n{F}python\n{{}}\n{F}",
]


@pytest.mark.parametrize("code", PROGRAMS)
def test_code_comes_out_unchanged_however_it_is_wrapped(code):
    for wrapper in WRAPPERS:
        reply = wrapper.format(code)
        assert code_of(reply) == code, reply
        assert code_of(reply.replace("\n", "\r\n")) == code, reply


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (f"{F}python\na = 1\n{F}\nThen:\n{F}py\nreturn a\n{F}", "a = 1\nreturn a"),
        (f"{F}\na = 1\n{F}\nNow return the result:\n{F}\nreturn a\n{F}", "a = 1\nreturn a"),
        (f"{F}python\na = 1\n{F}\nTo see the result:\n{F}python\na\n{F}", "a = 1\na"),
        (f"{F}python\na = 1\n{F}python\nreturn a\n{F}", "a = 1\nreturn a"),
        (f"{F}bash\npip install it's\n{F}\n{F}python\nreturn 1\n{F}", "return 1"),
        (f"The data:\n{F}\n[1, 2]\n{F}\n{F}python\nreturn 3\n{F}", "return 3"),
        (f"{F}python return 1{F}", "return 1"),
        (f"{F}return 1{F}", "return 1"),
        (f"{F}return 1\n{F}", "return 1"),
        (f"{F}python\nreturn 1{F}", "return 1"),
        (f"return 1\n{F}", "return 1"),
        (f"return 1\n{F}\nThis returns one.", "return 1"),
        ("`return 1`", "return 1"),
        ("<code>return 1</code>", "return 1"),
        (f"I use <code>len(x)</code> and `<think>`.\n{F}python\nreturn 1\n{F}", "return 1"),
        (f"1. Run:\n   {F}python\n   if x:\n       return 1\n   {F}", "if x:\n    return 1"),
        ("    a = 1\n    return a", "a = 1\nreturn a"),
        (" a = 1\nif a:\n    return a", "a = 1\nif a:\n    return a"),
        (f"{F}pycon\n>>> x = 1\n>>> x\n1\n{F}", "x = 1\nx"),
        ("\ufeffreturn 1", "return 1"),
        ("Sure!\nx = 1\nNow we return it:\nreturn x\n\nThis gives the answer (one).", "x = 1\nreturn x"),
        (f'I need a """ string.\n{F}python\nreturn """a"""\n{F}', 'return """a"""'),
        ("<THINKING>return 1</THINKING>return 8", "return 8"),
        ("return 1\n</think>\nreturn 8", "return 8"),
        ("# Plan: return 1, no.</think>\nreturn 8", "# Plan: return 1, no.</think>\nreturn 8"),
        (f"{F}python\nreturn 1\n</think>\nreturn 8", "return 8"),
        ("<think>a</think>\n<think>\nreturn 1\n</think>\nreturn 8", "return 8"),
    ],
)
def test_code_is_found_in_untidy_replies(reply, code):
    assert code_of(reply) == code


@pytest.mark.parametrize(
    "invented",
    [
        f"{F}output\n3\n{F}",
        f"{F}\n3\n{F}",
        f"Output:\n{F}\nx = 3\n{F}",
        f"**Output:**\n{F}python\n[3]\n{F}",
        "<output>\nx = 3\n</output>",
        "Output: 3",
    ],
)
def test_invented_output_and_what_rests_on_it_never_run(invented):
    assert code_of(f"{F}python\nprint(x)\n{F}\n{invented}\nSo:\n{F}python\nreturn 3\n{F}") == "print(x)"
    assert code_of(f"print(x)\n{invented}\nreturn 3") == "print(x)"


@pytest.mark.parametrize(
    "reply",
    [
        "",
        " \n",
        "Done",
        "The answer is 42.",
        "Answer: 42",
        "Total is 5",
        "I can't do that, sorry.",
        "if you want, I can look again.",
        "# Summary\n\n- apples\n- pears\n\n1. First step\n(This is only a guess.)",
        "答案是四十二。",
        "[The docs](https://example.com) say more",
        f"<think>\n{F}python\nreturn 1\n{F}",
        "<think>return 1</think>",
        f'{F}json\n{{"a": 1}}\n{F}',
    ],
)
def test_a_reply_without_code_gives_nothing(reply):
    assert code_of(reply) == ""


def test_any_text_is_read_without_an_error_or_a_warning():
    rng = random.Random(1)
    parts = [F, "python", "\n", "\n", " ", '"', "'", '"""', "\\", "\\d", "<think>", "</think>", "<code>", "</code>"]
    parts += [
        "(",
        ")",
        "x",
        "1if ",
        "1.",
        "else 2",
        "#",
        "\0",
        "\ud800",
        "é",
        "return ",
        "Output:",
        "`",
        "f",
        "{",
        "~~~",
    ]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = sum(bool(code_of("".join(rng.choices(parts, k=rng.randrange(12))))) for _ in range(20_000))
    assert found > 1000
    assert not caught


def test_deep_nesting_does_not_overflow_a_small_stack():
    script = """
import threading
from invocant.core.parse.unmarked import code_of
threading.stack_size(256 * 1024)
texts = ["1+" + unit * count + "1" for unit in ["(", "-", "1+", "~(", "lambda:"] for count in (12, 140, 290, 50_000)]
threading.Thread(target=lambda: print(len([code_of(text) for text in texts]))).start()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "20\n"
