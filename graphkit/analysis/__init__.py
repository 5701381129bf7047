"""Looks at models without changing them: compares their results and their structure."""

from graphkit.analysis.comparison import Comparison, compare
from graphkit.analysis.difference import Change, Difference, diff
from graphkit.analysis.feeds import generate_feeds
from graphkit.analysis.verification import verified

__all__ = ["Change", "Comparison", "Difference", "compare", "diff", "generate_feeds", "verified"]
