"""`lagwise status`."""

from lagwise.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, read_config
from lagwise.cli.orders import report_on


def status(config_path: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Show where every event went, and how each arm is doing."""
    report = report_on(read_config(config_path), None)
    if as_json:
        print_json(report)
    else:
        from lagwise.cli.report_tables import print_report

        print_report(report, live=True)
