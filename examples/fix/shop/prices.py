def split(cents: int, people: int) -> list[int]:
    """Share a bill as evenly as possible."""
    return [cents // people] * people
