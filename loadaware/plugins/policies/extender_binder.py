"""The opt-in to binding through the daemon, which `permit`, `preBind` and `postBind` plugins need."""

from typing import Final

from loadaware.base.settings import Settings
from loadaware.core.scoring.plugin import Plugin

# Seconds that a pod may wait for its permits, as in kube-scheduler.
LONGEST_PERMIT: Final = 900


class ExtenderBinder(Plugin[Settings]):
    """Has no method: the bind verb creates the Binding whenever no plugin has."""

    also_at = ("bind",)
    needs_metrics = False
