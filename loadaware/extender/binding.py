"""The `bind` and `preempt` verbs."""

from loadaware.runtime import Service


class Binder(Service):
    pass
