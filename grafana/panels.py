"""The kinds of panel and variable that the dashboards are made of."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as common_model
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models import heatmap as heatmap_model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.queries import NEVER, metric

SHARE = "percentunit"
SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
NODE_LINK = "/d/loadaware-node?${datasource:queryparam}&${cluster:queryparam}&${job:queryparam}&${pool:queryparam}"
# A missing figure would otherwise take the lowest colour, which is often green.
_MISSING = model.SpecialValueMap(
    options=model.DashboardSpecialValueMapOptions(
        model.SpecialValueMatch.NULL_AND_NAN, model.ValueMappingResult(text="no data", color="text")
    )
)
_NEVER = model.RangeMap(
    options=model.DashboardRangeMapOptions(NEVER, 1000 * NEVER, model.ValueMappingResult(text="never"))
)


def board(uid, title, description, variables, rows):
    """`rows` maps each row's title to its panels."""
    links = dashboard.DashboardLink("loadaware").type(model.DashboardLinkType.DASHBOARDS).tags(["loadaware"])
    built = (
        dashboard.Dashboard(f"loadaware / {title}")
        .uid(f"loadaware-{uid}")
        .description(description)
        .tags(["loadaware"])
        .time("now-3h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(links.include_vars(True).keep_time(True))
        .with_variable(
            _named(dashboard.DatasourceVariable, "datasource", "default").label("Data source").type("prometheus")
        )
        .with_variable(variable("cluster", "loadaware_build_info"))
        .with_variable(variable("job", 'loadaware_build_info{cluster="$cluster"}'))
    )
    for own_variable in variables:
        built.with_variable(own_variable)
    for row, panels in rows.items():
        built.with_row(dashboard.Row(row))
        for panel in panels:
            built.with_panel(panel)
    result = built.build()
    for number, panel in enumerate(result.panels, start=1):
        panel.id_val = number
    return result


def _named(kind, name, first_value):
    """The SDK gives all variables one id, by which Grafana 10 files them. Early Scenes fail without `current`."""
    return kind(name).id(name).current(model.VariableOption(text=first_value, value=first_value))


def variable(label, series, first_value=""):
    return (
        _named(dashboard.QueryVariable, label, first_value)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def pool_variable():
    return variable("pool", metric("pool_nodes"), "default")


def _panel(panel, title, description, unit, queries, width, height):
    panel.title(title).description(description).unit(unit).datasource(SOURCE).span(width).height(height)
    for name, query in zip(ascii_uppercase, queries, strict=False):
        panel.with_target(query.ref_id(name).datasource(SOURCE))
    return panel


def _query(expression):
    return prometheus.Dataquery().expr(expression)


def _thresholds(base, **colours):
    steps = [model.Threshold(value=value, color=colour) for colour, value in colours.items()]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps([model.Threshold(None, base), *steps])


def number(title, description, unit, expression, *, width=4, base="text", **colours):
    """One figure. `colours` gives the value at which each starts, as in `red=1`."""
    panel = _panel(stat.Panel(), title, description, unit, [_query(expression).instant()], width, 4)
    return (
        panel.graph_mode(common_model.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(_thresholds(base, **colours))
        .mappings([_MISSING, _NEVER] if unit == "s" else [_MISSING])
    )


def lines(title, description, unit, queries, *, width=12, stacked=False, minimum=0):
    """`queries` maps each legend to its expression."""
    targets = [_query(expression).range().legend_format(legend) for legend, expression in queries.items()]
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(common_model.LegendDisplayMode.LIST)
        .placement(common_model.LegendPlacement.BOTTOM)
    )
    tooltip = common.VizTooltipOptions().mode(common_model.TooltipDisplayMode.MULTI)
    panel = _panel(timeseries.Panel(), title, description, unit, targets, width, 8)
    panel.legend(legend).tooltip(tooltip.sort(common_model.SortOrder.DESCENDING)).axis_soft_min(minimum)
    if stacked:
        panel.fill_opacity(40).stacking(common.StackingConfig().mode(common_model.StackingMode.NORMAL))
    return panel


def heat_map(title, description, unit, by_band, *, width=12):
    """`by_band` counts nodes by `band`, the lower edge. Grafana sorts the rows if all their names are numbers."""
    colours = heatmap.HeatmapColorOptions().mode(heatmap_model.HeatmapColorMode.SCHEME).scheme("Oranges")
    colours.steps(64).exponent(0.5).fill("dark-orange")
    queries = [_query(by_band).range().legend_format("{{band}}")]
    return (
        _panel(heatmap.Panel(), title, description, "short", queries, width, 8)
        .calculate(False)
        .rows_frame(heatmap.RowsHeatmapOptions().layout(common_model.HeatmapCellLayout.GE).value("Nodes"))
        .y_axis(heatmap.YAxisConfig().unit(unit).axis_placement(common_model.AxisPlacement.LEFT))
        .color(colours)
        .scale_distribution(common.ScaleDistributionConfig().type(common_model.ScaleDistribution.LINEAR))
        .show_tooltip()
        .show_legend()
    )


def ranking(title, description, unit, expression, *, width=8, empty="No data"):
    """One row for each series, highest first. A column named node links to the node's dashboard."""
    query = _query(expression).instant().format(PromQueryFormat.TABLE)
    link = {"title": "This node", "url": NODE_LINK + "&${__url_time_range}&var-node=${__value.raw}"}
    return (
        _panel(table.Panel(), title, description, unit, [query], width, 9)
        .no_value(empty)
        .mappings([_NEVER] if unit == "s" else [])
        .with_transformation(model.DataTransformerConfig(id_val="organize", options={"excludeByName": {"Time": True}}))
        .sort_by([common.TableSortByFieldState().display_name("Value").desc(True)])
        .override_by_name("node", [model.DynamicConfigValue(id_val="links", value=[link])])
    )
