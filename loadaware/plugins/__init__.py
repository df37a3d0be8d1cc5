"""A folder for each family of plugins.

`core.scoring.registry` lists them by name, and imports one only when a profile names it. They read the cluster through
`Nodes`, as a third party's plugin does through `loadaware.plugin`.
"""
