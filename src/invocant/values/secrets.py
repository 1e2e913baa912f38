"""What looks like a secret, and so is kept from the model."""

from invocant.values.patterns import pattern

NAME = pattern(
    r"(?i)((?<![a-z])(key|pass|pwd|pw|auth|dsn|creds?)|apikey|token|secret|passw(or)?d|passphrase"
    r"|authorization|credentials?|cookies?|bearer)(?![a-z])"
)
TEXT = pattern(r"://[^/\s:@]*:(?!\*+@)[^/\s@]+@|\bBearer \S|\bsk-[\w-]{6}|(?i:[?&]\w*(key|token|secret)=)")


def is_credential(name: object, value: object) -> bool:
    """Whether data should stay out of a prompt, though code may use it. Most things called `key` are no secret."""
    if type(value) is not str or not 0 < len(value) < 10_000:
        return False
    is_one_word = len(value) >= 12 and " " not in value and "\n" not in value
    if (is_one_word and TEXT.search(value)) or (value.startswith("-----BEGIN") and "PRIVATE KEY" in value[:50]):
        return True
    if type(name) is not str or len(name) > 100:
        return False
    return name.lower().endswith(("password", "passwd", "passphrase", "pwd")) or (
        is_one_word and bool(NAME.search(name))
    )
