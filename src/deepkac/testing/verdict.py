"""A check that Python's -O does not remove."""


def require(holds: object, failure: str) -> None:
    if not holds:
        raise AssertionError(failure)
