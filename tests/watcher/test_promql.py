import pytest

from watcher.providers import promql


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("a:b:c", "a:b:c{C}"),
        ('x { job="a}b" , }', 'x{C,job="a}b" ,}'),
        ('{__name__=~"x|y"}', '{C,__name__=~"x|y"}'),
        ("1 - avg by (instance) (rate(x[5m]))", "1 - avg by (instance) (rate(x{C}[5m]))"),
        ("SUM(x) WITHOUT(cpu) / 1e3 > bool .5", "SUM(x{C}) WITHOUT(cpu) / 1e3 > bool .5"),
        ("x * on(a, b) group_left(n) y or order", "x{C} * on(a, b) group_left(n) y{C} or order{C}"),
        ("x / ignoring (a) group_left info", "x{C} / ignoring (a) group_left info{C}"),
        ("max_over_time(x[1h:5m] offset 1d @ end())", "max_over_time(x{C}[1h:5m] offset 1d @ end())"),
        ('label_replace(x, \'a\', "b\\" c", `d`) # y', 'label_replace(x{C}, \'a\', "b\\" c", `d`) # y'),
        ("by_node + online unless Inf", "by_node{C} + online{C} unless Inf"),
    ],
)
def test_a_matcher_reaches_every_selector_and_nothing_else(query, expected):
    assert promql.with_matcher(query, "cluster", "p") == expected.replace("{C", '{cluster="p"')


def test_a_label_of_prometheus_3_is_quoted():
    assert promql.with_matcher("x", "k8s.cluster.name", "a") == 'x{"k8s.cluster.name"="a"}'
    assert promql.selectors('sum by ("k8s.node.name") ({"system.cpu", "a.b"="c"})') == ['{"system.cpu", "a.b"="c"}']


def test_a_value_stays_a_value():
    narrowed = promql.with_matcher("x", "cluster", 'a"} or y{b="\\\n')
    assert narrowed == r'x{cluster="a\"} or y{b=\"\\\n"}'
    assert promql.is_selector(narrowed)


@pytest.mark.parametrize(
    ("query", "seconds"),
    [
        ("instance:node_cpu:ratio", 300),
        ('instance:node_cpu_utilisation:rate1m{a="b"}', 60),
        ('rate(x{a=~"[9h]"}[1m30s])', 90),
        ("rate(x[$__interval])", 0),
        ("rate(x[300])", 300),
        ("max_over_time(x[ 1_200.5 :1m])", 1200.5),
        ("x", 0),
    ],
)
def test_smoothing(query, seconds):
    assert promql.smoothing(query) == seconds


def test_only_ranges_that_every_result_needs_can_date_it():
    assert promql.needed_ranges('rate(a{x="or"} [5m]) * on (node) group_left info') == ['a{x="or"}']
    assert promql.needed_ranges("rate(a[5m]) OR b") == promql.needed_ranges("a / b") == []
