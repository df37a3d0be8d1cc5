"""Load-aware scheduling for Kubernetes: pods go where the load allows, not only where their requests fit.

The packages are layers, and each imports only those under it. docs/architecture.md follows one sample and one pod
through them. Plugins import `loadaware.plugin`; every other module is internal.
"""
