"""Load-aware node scoring for Kubernetes. The only public Python module is `loadaware.plugin`."""
