"""`loadaware top`."""


def command() -> None:
    raise NotImplementedError
