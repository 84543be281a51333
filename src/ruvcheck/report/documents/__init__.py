"""One description of a report, and its renderers."""
