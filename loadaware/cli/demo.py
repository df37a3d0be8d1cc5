"""`loadaware demo`."""


def command() -> None:
    raise NotImplementedError
