"""The only door to the strategies."""

from strategies import EVERYTHING, FLAGS_ONLY, Schedule, Strategy, contrasts_of, weightless

__all__ = ["EVERYTHING", "FLAGS_ONLY", "Schedule", "Strategy", "contrasts_of", "weightless"]
