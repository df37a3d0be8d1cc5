import random

from loadaware.capacity.floor import HOUR, NODE_PATIENCE, Floor, next_floor, placeholders_for


def step(floor, needed, present, now=0.0, maximum=100):
    return next_floor(floor, needed, present, maximum, now)


def test_the_floor_follows_the_need_up_to_the_maximum():
    assert step(Floor(), 5, present=6) == (Floor(5), None)
    floor, limit = step(Floor(5), 11, present=6, maximum=9)
    assert (floor.nodes, limit) == (9, "maximum")


def test_a_pool_at_most_doubles_in_an_hour():
    floor, limit = step(Floor(10), 90, present=10)
    assert (floor.nodes, limit) == (20, "growth")
    floor, limit = step(floor, 90, present=20, now=HOUR - 1)
    assert (floor.nodes, limit) == (20, "growth")
    assert step(floor, 90, present=20, now=HOUR)[0].nodes == 40


def test_a_small_pool_may_gain_four():
    assert step(Floor(1), 90, present=1)[0].nodes == 5


def test_keeping_the_nodes_that_are_there_is_no_growth():
    assert step(Floor(), 80, present=80) == (Floor(80), None)


def test_stale_metrics_leave_the_floor_but_not_above_a_lowered_maximum():
    assert step(Floor(8), None, present=8) == (Floor(8), "stale-metrics")
    assert step(Floor(8), None, present=8, maximum=3)[0].nodes == 3


def test_nodes_that_do_not_come_stop_the_asking_until_one_does():
    floor, _ = step(Floor(10), 12, present=10)
    floor, limit = step(floor, 13, present=10, now=NODE_PATIENCE - 1)
    assert (floor.nodes, limit) == (13, None)
    floor, limit = step(floor, 16, present=10, now=5 * HOUR)
    assert (floor.nodes, limit) == (13, "nodes-missing")
    assert step(floor, 9, present=10, now=6 * HOUR) == (Floor(9), None)
    floor, limit = step(floor, 16, present=11, now=6 * HOUR)
    assert (floor.nodes, limit) == (16, None)


def test_a_node_lost_from_a_full_pool_gets_its_time_to_be_replaced():
    assert step(Floor(10), 10, present=9, now=5 * HOUR)[1] is None


def test_placeholders_that_wait_for_missing_nodes_stay():
    floor = Floor(10)
    for now in (0, 100, 1000):
        floor, replicas = placeholders_for(floor, present=6, full=0, refused=4, now=now)
        assert replicas == 10


def test_placeholders_that_do_not_fit_the_nodes_that_came_are_withdrawn_for_an_hour():
    floor, seen = Floor(10), []
    for now, refused in ((0, 4), (30, 0), (100, 4), (159, 4), (160, 4), (200, 0), (HOUR + 99, 0), (HOUR + 100, 0)):
        floor, replicas = placeholders_for(floor, present=12, full=0, refused=refused, now=now)
        seen.append(replicas)
    assert seen == [10, 10, 10, 10, 6, 6, 6, 10] and floor == Floor(10)


def test_no_need_takes_a_floor_past_its_limits():
    draw = random.Random(0)
    for _ in range(50):
        floor, present, maximum, sizes = Floor(), draw.randint(0, 30), draw.randint(0, 400), []
        for minute in range(0, 600, 5):
            sizes.append(max(present, floor.nodes))
            needed = draw.choice([None, draw.randint(0, 500), 500])
            floor, _ = step(floor, needed, present, minute * 60.0, maximum)
            an_hour_ago = sizes[-12:][0]
            assert floor.nodes <= min(maximum, max(2 * an_hour_ago, an_hour_ago + 4))
            present = draw.choice([present, floor.nodes, max(present, floor.nodes)])
