"""Results as files, tables, plots and a page."""

from stfmetrics.report.tables import SummaryRow, summary_rows
from stfmetrics.report.write import write_report

__all__ = ["SummaryRow", "summary_rows", "write_report"]
