"""`loadaware evict`."""


def command() -> None:
    raise NotImplementedError
