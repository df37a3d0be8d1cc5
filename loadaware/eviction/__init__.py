"""What to evict from hot nodes, as pure policy: placement cannot help a node whose pods grew after they came.

`Evictor` is the way in. The daemon (`daemon/evicting`) and replay both drive it, and do its I/O. A plan goes from
`hot_nodes` through `victims`, which asks `protection`, `caps`, `destinations` and `gain`. What was done is kept in the
`ledger`, from which `follow_up` and `payoff` judge the outcome, and `replacements` steers the victims' successors.
"""
