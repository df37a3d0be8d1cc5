"""`loadaware explain`."""


def command() -> None:
    raise NotImplementedError
