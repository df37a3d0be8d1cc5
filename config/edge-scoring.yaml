# For edge nodes that serve their own load and forecast. No metrics system is needed.
apiVersion: loadaware.io/v1alpha1
kind: Configuration
profiles:
  - plugins:
      multiPoint:
        disabled: [{name: "*"}]
        enabled: [{name: EdgeScoring}]
    pluginConfig:
      - name: EdgeScoring
        args:
          targets:
            - {nodeName: edge-1, ip: 192.0.2.11, port: "8080"}
            - {nodeName: edge-2, ip: 192.0.2.12, port: "8080"}
          pollInterval: 5s
          timeout: 2s
          staleAfter: 30s
