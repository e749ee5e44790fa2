"""What the inspection commands find out. Each report is a value, shown as JSON or as text."""

import logging

# Watches and lists log their problems for a server. These commands put them in their reports.
logging.getLogger("webhook").addHandler(logging.NullHandler())
