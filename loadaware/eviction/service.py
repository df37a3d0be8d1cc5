"""Plans and carries out evictions."""

from loadaware.runtime import Service


class EvictionService(Service):
    pass
