"""What every other layer needs and none owns: settings, findings, pacing, serving, and the Kubernetes client.

It knows nothing of load or of scheduling, which is why the watcher may import it and still run alone.
"""
