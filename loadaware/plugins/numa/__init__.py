"""NodeResourceTopologyMatch: place pods where the kubelet can align them with a NUMA zone.

`topology_match.py` is the plugin. An exporter's objects are read by `topology.py`, corrected for pods that they do not
show yet by `cache.py`, and laid out as arrays by `zones.py`. The other modules are the filter's and scorers' formulas.
"""
