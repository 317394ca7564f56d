"""A limit on how often something may happen."""


class Allowance:
    """Up to `burst` times at once, and then once in each `every_ns`."""

    def __init__(self, burst: int, every_ns: int) -> None:
        self._every_ns = every_ns
        self._credit_ns = (burst - 1) * every_ns
        self._spent_until_ns = 0

    def allows(self, now_ns: int) -> bool:
        return self._spent_until_ns - now_ns <= self._credit_ns

    def spend(self, now_ns: int) -> None:
        self._spent_until_ns = max(self._spent_until_ns, now_ns) + self._every_ns

    def refill(self) -> None:
        self._spent_until_ns = 0
