# Bin-packing by requests and node size. The default Overload filter still keeps pods off hot nodes.
apiVersion: loadaware.io/v1alpha1
kind: Configuration
profiles:
  - plugins:
      score:
        disabled: [{name: "*"}]
        enabled:
          - {name: NodeResourcesFit, weight: 3}
          - {name: NodeResourcesBalancedAllocation}
          - {name: NodeResourcesAllocatable}
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            # Or LeastAllocated or MostAllocated, which need no shape.
            type: RequestedToCapacityRatio
            resources: [{name: cpu, weight: 2}, {name: memory, weight: 1}]
            requestedToCapacityRatio:
              shape:
                - {utilization: 0, score: 1}
                - {utilization: 80, score: 10}
                - {utilization: 100, score: 4}
      - name: NodeResourcesBalancedAllocation
        args:
          resources: [{name: cpu}, {name: memory}]
      - name: NodeResourcesAllocatable
        args:
          # Small nodes first, which keeps the large ones free for large pods.
          mode: Least
