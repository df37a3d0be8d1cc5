"""`loadaware record`."""


def command() -> None:
    raise NotImplementedError
