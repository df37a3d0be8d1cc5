# A clusternet SchedulerConfiguration, with nodes for its clusters and two of our plugins added to its defaults.
kind: SchedulerConfiguration
percentageOfClustersToScore: 0
percentageOfClustersToTolerate: 10
profiles:
  - schedulerName: default
    plugins:
      filter:
        enabled: [{name: TaintToleration}, {name: Overload}]
      predict:
        enabled: [{name: Predictor}]
      score:
        enabled: [{name: TaintToleration, weight: 3}, {name: OverloadRisk, weight: 5}]
      preAssign:
        enabled: [{name: DynamicAssigner}]
      assign:
        enabled: [{name: StaticAssigner}, {name: DynamicAssigner}]
      bind:
        enabled: [{name: DefaultBinder}]
    pluginConfig:
      - name: Predictor
        args:
          usageThresholds: {cpu: 70, memory: 85}
