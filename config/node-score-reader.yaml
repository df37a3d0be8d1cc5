# An extender with no access to metrics: it scores by the NodeScore status that another loadaware writes.
apiVersion: loadaware.io/v1alpha1
kind: Configuration
nodeScore:
  # The status belongs to the other daemon.
  enabled: false
profiles:
  - plugins:
      multiPoint:
        disabled: [{name: "*"}]
        enabled: [{name: NodeScore}]
    pluginConfig:
      - name: NodeScore
        args:
          name: default
          field: schedulerNodeScore
          maxAge: 3m
