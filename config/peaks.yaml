# Place each pod where it adds the least power.
apiVersion: loadaware.io/v1alpha1
kind: Configuration
profiles:
  - plugins:
      score:
        disabled: [{name: "*"}]
        enabled: [{name: Peaks}]
    pluginConfig:
      - name: Peaks
        args:
          # Power at a CPU percentage x is k0 + k1 * exp(k2 * x). These figures are made up: fit your own.
          # A node that is not listed ranks last.
          nodePowerModel:
            worker-1: {k0: 420, k1: -260, k2: -0.02}
            worker-2: {k0: 310, k1: -190, k2: -0.015}
