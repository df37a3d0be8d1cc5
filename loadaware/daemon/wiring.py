"""Builds the daemon's jobs and connects them. No job imports this."""

import time

from prometheus_client import CollectorRegistry

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.lease import Leadership
from loadaware.base.problems import Problems
from loadaware.config.loader import Config
from loadaware.config.placer import allow_for_other_pods, build_placer
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.nodescore.objects import NodeScoreObject
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.capacity.service import CapacityService
from loadaware.daemon.diagnosis.service import Diagnosis
from loadaware.daemon.evicting.service import EvictionService
from loadaware.daemon.extender.binding import Binder
from loadaware.daemon.extender.preemption import PreemptionReview
from loadaware.daemon.extender.service import Extender
from loadaware.daemon.job import Job
from loadaware.daemon.learning.checkpoints import Checkpoints
from loadaware.daemon.learning.learner import Learner
from loadaware.daemon.learning.service import HistoryService
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.nodescore_writer import NodeScoreWriter
from loadaware.daemon.observing import Observing
from loadaware.daemon.overbooking import Overbooking
from loadaware.daemon.plan.service import PlanApi
from loadaware.daemon.plugin_tasks import PluginTasks
from loadaware.daemon.steering.certificate import WebhookCertificate
from loadaware.daemon.steering.second_scheduler import SecondScheduler
from loadaware.daemon.steering.service import Steering
from loadaware.daemon.steering.webhook import Webhook
from loadaware.daemon.takeover import Takeover
from loadaware.daemon.tls import ExtenderCertificate, expiry_gauge
from loadaware.daemon.waker import Waker
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.daemon.watching.watches import Watches
from loadaware.daemon.web.decision_events import DecisionEvents
from loadaware.daemon.web.decisions import Decisions
from loadaware.daemon.web.metrics import Metrics
from loadaware.daemon.web.node_api import NodeApi
from loadaware.daemon.web.readers import Readers
from loadaware.daemon.web.status import StatusPage
from loadaware.daemon.web.trend import Trend
from loadaware.eviction.evictor import Evictor
from loadaware.usage.meter import PodMeter
from watcher.poller import Watcher
from watcher.providers import Provider


class Daemon:
    def __init__(self, config: Config, kube: KubeApi, provider: Provider) -> None:
        settings = config.settings
        namespace = settings.namespace or kube.namespace
        self.live = live = LiveConfig(config)
        self.problems = problems = Problems(self._findings)
        self.registry = registry = CollectorRegistry()
        self.placer = placer = build_placer(config, time.time)
        self.cluster = cluster = placer.cluster
        self.history = placer.context.history
        self.pools = pools = Pools(placer, Mirror(NodeScoreObject))
        self.watches = watches = Watches(kube)
        self.leadership = leadership = Leadership(settings.leader_election, kube, namespace, cluster.clock, registry)
        self.readers: Readers | None = Readers(kube, leadership, settings.leader_election.advertise_address)
        expiry = expiry_gauge(registry)
        self.extender_certificate = ExtenderCertificate(settings.extender.tls, expiry)
        self.webhook_certificate = WebhookCertificate(settings.webhook, kube, watches, namespace, expiry)
        second_scheduler = SecondScheduler(settings.second_scheduler.lease_name, watches, namespace, registry)
        steering = Steering(live, placer, second_scheduler, self.webhook_certificate, kube, registry)
        self.webhook = Webhook(steering, registry)
        self.watcher = watcher = Watcher(
            provider, poll_interval=settings.poll_interval, stale_after=settings.stale_after, retention=config.retention
        )

        daemon_sets = allow_for_other_pods(placer, yields=settings.extender.yield_to_default_scheduler)
        self.sync = sync = ClusterSync(live, placer, daemon_sets, watches, watcher)
        self.extender = extender = Extender(live, placer, sync, leadership, registry)
        waker = Waker(live, placer, sync, kube, registry)
        observing = Observing(live, placer, sync, leadership)
        decisions = Decisions(live, placer, leadership)
        self.meter = meter = PodMeter(settings.metric_provider, kube, settings.stale_after)
        evictor = Evictor(placer, settings.eviction)
        evictor.scheduler_of = steering.next_scheduler
        self.eviction = EvictionService(
            live, evictor, meter, pools, sync, watches, leadership, kube, namespace, registry
        )
        self.capacity = CapacityService(live, self.history, pools, sync, leadership, kube, namespace)
        events = DecisionEvents(live, decisions.log, kube)
        lease_name = settings.leader_election.lease_name
        checkpoints = Checkpoints(self.history, leadership, kube, namespace, lease_name, registry)
        metrics = Metrics(live, placer, pools, sync, problems.findings, registry)
        self.jobs: list[Job] = [
            sync,
            PluginTasks(live, placer, watches, kube, namespace, waker.wake),
            HistoryService(live, sync, leadership, Learner(self.history, meter, provider, registry), checkpoints),
            extender,
            Binder(live, placer, sync, kube, registry),
            PreemptionReview(live, placer, registry),
            *([] if settings.observe.enabled else [waker]),
            observing,
            second_scheduler,
            Takeover(settings, second_scheduler, leadership, sync, cluster, kube),
            Overbooking(placer, watches, registry, expected=bool(settings.second_scheduler.lease_name)),
            steering,
            self.extender_certificate,
            self.webhook_certificate,
            NodeScoreWriter(live, cluster, pools, sync, watches, leadership, kube, namespace, registry),
            self.eviction,
            self.capacity,
            decisions,
            events,
            NodeApi(cluster, pools, meter, leadership, lambda: self.eviction.report),
            Diagnosis(live, placer, extender, steering, leadership, kube, namespace, problems.findings),
            PlanApi(live, placer, sync, leadership, kube),
            metrics,
            Trend(cluster, pools, sync),
            StatusPage(live, placer, pools, sync, extender, leadership, provider.name, problems.findings),
        ]

        watcher.subscribe(sync.set_load)
        placer.add_filter(evictor.replacements)
        placer.on_decision += [extender.count_decision, decisions.log.note_decision]
        placer.on_refusal += [extender.count_refusal, waker.park, decisions.log.note_refusal]
        cluster.on_binding.append(observing.note_binding)
        cluster.on_outcome += [extender.count_outcome, decisions.log.note_outcome, events.note_outcome]
        for collector in (metrics, observing, self.capacity, watches, watcher.collector):
            registry.register(collector)

    def _findings(self) -> list[Finding]:
        return [
            *(self.watcher.findings() if self.live.config.reads_metrics else ()),
            *self.watches.findings(),
            *self.leadership.findings(),
            *(finding for job in self.jobs for finding in job.findings()),
        ]
