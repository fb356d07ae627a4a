"""Results as figures, tables, files and a page."""

from stfmetrics.report.showing import plot, scorecard, table
from stfmetrics.report.tables import SummaryRow, summary_rows
from stfmetrics.report.write import write_report

__all__ = ["SummaryRow", "plot", "scorecard", "summary_rows", "table", "write_report"]
