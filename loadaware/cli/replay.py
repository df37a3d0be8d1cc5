"""`loadaware replay`."""


def command() -> None:
    raise NotImplementedError
