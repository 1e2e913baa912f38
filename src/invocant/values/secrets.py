"""What looks like a secret, and so is kept from the model."""

import re

NAME = re.compile(
    r"(?i)((?<![a-z])(key|pass|pwd|pw|auth|dsn|creds?)|apikey|token|secret|passw(or)?d|passphrase"
    r"|authorization|credentials?|cookies?|bearer)(?![a-z])"
)
TEXT = re.compile(r"://[^/\s:@]*:(?!\*+@)[^/\s@]+@|\bBearer \S|\bsk-[\w-]{6}|(?i:[?&]\w*(key|token|secret)=)")
