"""Settings for a second scheduler that runs beside the daemon, and for the webhook that sends pods to it."""

from typing import Annotated

from pydantic import Field

from loadaware.base.settings import Duration, Section

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$")]
# Upstream's samples have capitals. A blank or a quote is a slip, which would leave the profile unused in silence.
SchedulerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$", max_length=253)]


class SecondSchedulerSettings(Section):
    lease_name: ObjectName | None = Field(None, description="Its Lease. The chart sets this section and `webhook`")
    version: str | None = Field(None, pattern=r"^v?[0-9]{1,4}\.[0-9]{1,4}(\.[0-9]+)?$", description="Its version")


class WebhookSettings(Section):
    listen: str | None = Field(None, description="The webhook that steers pods")
    name: ObjectName = Field("loadaware", description="Its MutatingWebhookConfiguration")
    secret: ObjectName = Field("loadaware-webhook", description="The Secret with its certificate")
    issue_certificate: bool = Field(False, description="Fill and renew that Secret")
    certificate_lifetime: Duration = Field(90 * 86400, ge=3, le=3650 * 86400, description="Of what we issue")
    steer_to: SchedulerName = Field("loadaware", description="The `schedulerName` that it sets")
