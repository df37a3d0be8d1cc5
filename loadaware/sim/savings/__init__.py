"""`loadaware savings`: what each container should request, and how few nodes would then do.

`advice` learns requests from a scenario's warm-up. `pools` cuts the scenario into parts that are cheap to replay,
`search` replays one on fewer and fewer nodes, and `study` puts the answers together for `summary` to present.
"""
