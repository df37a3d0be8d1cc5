# Prometheus rules for a scrape job named loadaware. The Helm chart puts in its own selector.
groups:
  - name: loadaware
    rules:
      - alert: LoadawareAbsent
        expr: absent(up{job="loadaware"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No loadaware replica can be scraped.
          description: Pods are placed without regard to load, and nothing is evicted.
          runbook_url: docs/runbook.md#loadawareabsent

      - alert: LoadawareSchedulerDown
        expr: max by (namespace, job) (loadaware_scheduler_up{job="loadaware"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No second scheduler is leading.
          description: Pods that name it stay Pending. New pods in steered namespaces go to the default scheduler.
          runbook_url: docs/runbook.md#loadawareschedulerdown

      - alert: LoadawarePodsWaiting
        expr: max by (namespace, job) (loadaware_waiting_pods_oldest_seconds{job="loadaware"}) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Pods are waiting for the second scheduler.
          description: The oldest has not been tried in {{ $value | humanizeDuration }}.
          runbook_url: docs/runbook.md#loadawarepodswaiting

      # Every replica counts these.
      - alert: LoadawareNodeOverbooked
        expr: max by (namespace, job) (increase(loadaware_overbooked_pods_total{job="loadaware"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A kubelet failed a pod for want of room.
          description: The two schedulers gave the same room to two pods.
          runbook_url: docs/runbook.md#loadawarenodeoverbooked

      - alert: LoadawareCertificateFault
        expr: max by (namespace, job) (loadaware_findings{job="loadaware",check="certificate"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A certificate is near its end, or cannot be renewed or loaded.
          description: Once it has run out, pods are no longer steered, or are placed without advice.
          runbook_url: docs/runbook.md#loadawarecertificatefault

      # A daemon whose plugins read no load never polls.
      - alert: LoadawareSourceDown
        expr: |
          time() - max by (namespace, job, signal) (loadaware_poll_last_success_timestamp_seconds{job="loadaware"}) > 120
          and on (namespace, job) loadaware_polls_total{job="loadaware"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The metrics source gives no usable samples.
          description: No replica can read the signal {{ $labels.signal }}.
          runbook_url: docs/runbook.md#loadawaresourcedown

      - alert: LoadawareMetricsStale
        expr: |
          max by (namespace, job) (
            sum without (state) (loadaware_nodes{job="loadaware",state="stale"})
            / sum without (state) (loadaware_nodes{job="loadaware"})
          ) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Many nodes have only old load samples.
          description: "{{ $value | humanizePercentage }} of nodes are scored from requests, and are not evicted from."
          runbook_url: docs/runbook.md#loadawaremetricsstale

      - alert: LoadawareNodesUnmatched
        expr: max by (namespace, job) (loadaware_unmatched_nodes{job="loadaware"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Some nodes match no series in the metrics source.
          description: "{{ $value }} nodes have never had a load sample."
          runbook_url: docs/runbook.md#loadawarenodesunmatched

      # A replica that has never led reports 0, so this also fires when there is no leader.
      # One that does not both poll and watch NodeScores is not meant to write any.
      - alert: LoadawareNodeScoreNotWritten
        expr: |
          time() - max by (namespace, job) (loadaware_nodescore_last_success_timestamp_seconds{job="loadaware"}) > 120
          and on (namespace, job) loadaware_polls_total{job="loadaware"} > 0
          and on (namespace, job) loadaware_watch_up{job="loadaware",resource="nodescores"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A NodeScore is not being kept up to date.
          description: Tools that read its status see old scores.
          runbook_url: docs/runbook.md#loadawarenodescorenotwritten

      - alert: LoadawareEveryCandidateHot
        expr: |
          sum by (namespace, job) (
            increase(loadaware_all_candidates_hot_total{job="loadaware"}[15m])
          ) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Pods were placed on overloaded nodes, for want of any other.
          description: Their requests fit, so the autoscaler adds no node unless a floor asks for one.
          runbook_url: docs/runbook.md#loadawareeverycandidatehot

      # Longer than an autoscaler takes to bring a node, or to give up on it.
      - alert: LoadawarePoolShort
        expr: |
          max by (namespace, job, pool) (
            loadaware_capacity_needed_nodes{job="loadaware"} - loadaware_capacity_nodes{job="loadaware"}
          ) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A pool has fewer nodes than its load needs.
          description: "{{ $labels.pool }} is short by {{ $value }}."
          runbook_url: docs/runbook.md#loadawarepoolshort

      - alert: LoadawarePoolAtMaximum
        expr: |
          max by (namespace, job, pool) (
            loadaware_capacity_needed_nodes{job="loadaware"} - loadaware_capacity_max_nodes{job="loadaware"}
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A pool needs more nodes than its floor may ask for.
          description: The need of {{ $labels.pool }} is {{ $value }} above its loadaware.io/max-nodes.
          runbook_url: docs/runbook.md#loadawarepoolatmaximum

      - alert: LoadawareFloorNotHeld
        expr: max by (namespace, job) (loadaware_capacity_faults{job="loadaware"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A floor of nodes cannot be kept up to date.
          description: The autoscaler may remove nodes that are needed, or keep nodes that are not.
          runbook_url: docs/runbook.md#loadawarefloornotheld

      - alert: LoadawarePodsRefused
        expr: sum by (namespace, job) (increase(loadaware_pods_refused_total{job="loadaware"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A strict filter keeps leaving pods with no node.
          description: They stay Pending, and the cluster autoscaler cannot see why.
          runbook_url: docs/runbook.md#loadawarepodsrefused

      - alert: LoadawareExtenderSlow
        expr: |
          histogram_quantile(0.99, sum by (namespace, job, le) (
            rate(loadaware_extender_duration_seconds_bucket{job="loadaware",verb!="bind"}[5m])
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The extender is slowing the scheduler.
          description: One call in a hundred takes {{ $value | humanizeDuration }} or more, and every queued pod waits for it.
          runbook_url: docs/runbook.md#loadawareextenderslow

      - alert: LoadawareEvictionStuck
        expr: max by (namespace, job) (loadaware_eviction_stuck{job="loadaware"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Eviction is not relieving a hot node.
          description: No pod can go, evictions fail or are halted, or an evicted pod has not been replaced.
          runbook_url: docs/runbook.md#loadawareevictionstuck

      - alert: LoadawareMemoryLeak
        expr: max by (namespace, job) (loadaware_eviction_leaking_pods{job="loadaware"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod's memory keeps growing, and has made its node hot.
          description: Moving it only buys time. `loadaware evict` names it.
          runbook_url: docs/runbook.md#loadawarememoryleak

      - alert: LoadawareReloadFailed
        expr: min by (namespace, job) (loadaware_config_last_reload_successful{job="loadaware"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The configuration file was changed, and refused.
          description: The old configuration stays in force until the next restart, which may then fail.
          runbook_url: docs/runbook.md#loadawarereloadfailed

      - alert: LoadawareWatchDown
        expr: min by (namespace, job, resource) (loadaware_watch_up{job="loadaware"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica has lost sight of the cluster.
          description: It cannot list or watch {{ $labels.resource }}.
          runbook_url: docs/runbook.md#loadawarewatchdown

      - alert: LoadawareHistorySilent
        expr: max by (namespace, job) (loadaware_history_silent{job="loadaware"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pods run, but their use is not being learned.
          description: Pods are sized by old history, or by their requests.
          runbook_url: docs/runbook.md#loadawarehistorysilent

      - alert: LoadawareHistoryFault
        expr: |
          max by (namespace, job) (loadaware_findings{job="loadaware",check="history"}) > 0
          unless max by (namespace, job) (loadaware_history_silent{job="loadaware"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: History cannot be saved, or its past cannot be read.
          description: After a restart, pods may be sized by their requests.
          runbook_url: docs/runbook.md#loadawarehistoryfault
