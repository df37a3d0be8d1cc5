apiVersion: v2
name: loadaware
description: Places pods by what nodes and workloads really use, with the stock kube-scheduler
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.25.0-0"
