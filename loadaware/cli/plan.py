"""`loadaware plan`."""


def command() -> None:
    raise NotImplementedError
