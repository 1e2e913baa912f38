"""What the viewer's page and the exports are given."""

from typing import Any

Data = dict[str, Any]  # a JSON object
