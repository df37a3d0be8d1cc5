"""`loadaware doctor`."""


def command() -> None:
    raise NotImplementedError
