"""Each workload's use over time."""

from loadaware.cluster.state import Cluster
from loadaware.history.settings import HistorySettings


class History:
    def __init__(self, settings: HistorySettings, cluster: Cluster) -> None:
        self.settings = settings
        self.cluster = cluster
