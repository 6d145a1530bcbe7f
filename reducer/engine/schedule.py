"""The only door to the strategies."""

from strategies import EVERYTHING, FLAGS_ONLY, Schedule, Strategy, contrasts, weightless

__all__ = ["EVERYTHING", "FLAGS_ONLY", "Schedule", "Strategy", "contrasts", "weightless"]
