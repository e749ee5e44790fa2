"""Reads a trace from a file of either kind."""

from webhook.files import syntax
from webhook.simulation.traces import log_lines, table
from webhook.simulation.traces.trace import Trace


def read(path: str) -> Trace:
    """Standard input, "-", has no name to tell its kind, so the content counts too."""
    text, source = syntax.read_text(path), syntax.source_name(path)
    is_log = path.lower().endswith((".jsonl", ".log")) or log_lines.MARK.search(text)
    return log_lines.parse(text, source) if is_log else table.parse(text, source)
