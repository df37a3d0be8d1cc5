"""The API that kube-scheduler calls, and the configuration that makes it call."""
