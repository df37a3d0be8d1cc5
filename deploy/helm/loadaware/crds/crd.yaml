apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodescores.serverless.pingcap.com
spec:
  group: serverless.pingcap.com
  scope: Namespaced
  names:
    kind: NodeScore
    listKind: NodeScoreList
    plural: nodescores
    singular: nodescore
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: CPU WEIGHT, type: integer, jsonPath: .spec.cpu.weight}
        - {name: CPU ET, type: number, jsonPath: .spec.cpu.evictThreshold}
        - {name: MEM WEIGHT, type: integer, jsonPath: .spec.mem.weight}
        - {name: MEM ET, type: number, jsonPath: .spec.mem.evictThreshold}
        - {name: UPTIME, type: date, jsonPath: .status.updateTime}
      schema:
        openAPIV3Schema:
          description: Load scores for a set of nodes. You write spec, and loadaware writes status.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                cpu:
                  description: How CPU counts. If left out, its weight is 1 and this object flags no node for it.
                  type: object
                  required: [weight, evictThreshold]
                  properties:
                    weight:
                      description: The weight of CPU in resourceNodeScore.
                      type: integer
                      minimum: 1
                    evictThreshold:
                      description: A node that stays above this share of its allocatable CPU is listed in nodeNeedEvict.
                      type: number
                      minimum: 0.5
                      maximum: 1
                mem:
                  description: How memory counts. If left out, its weight is 1 and this object flags no node for it.
                  type: object
                  required: [weight, evictThreshold]
                  properties:
                    weight:
                      description: The weight of memory in resourceNodeScore.
                      type: integer
                      minimum: 1
                    evictThreshold:
                      description: A node that stays above this share of its allocatable memory is listed in nodeNeedEvict.
                      type: number
                      minimum: 0.5
                      maximum: 1
            # The maps are atomic so that managedFields does not repeat every node's name.
            status:
              description: Covers only the nodes that have fresh load data.
              type: object
              properties:
                resourceNodeScore:
                  description: Each node's weighted free share over the last 5 minutes, 0 to 100.
                  type: object
                  x-kubernetes-map-type: atomic
                  additionalProperties: {type: integer}
                schedulerNodeScore:
                  description: The score, 0 to 100, that the profile gives each node for the reference pod.
                  type: object
                  x-kubernetes-map-type: atomic
                  additionalProperties: {type: integer}
                nodeNeedEvict:
                  description: Nodes that have stayed above a threshold, each with its current share of allocatable.
                  type: object
                  properties:
                    cpu:
                      type: object
                      x-kubernetes-map-type: atomic
                      additionalProperties: {type: number}
                    mem:
                      type: object
                      x-kubernetes-map-type: atomic
                      additionalProperties: {type: number}
                updateTime:
                  description: Every listed node has a sample from this time or later.
                  type: string
                  format: date-time
