"""What each command does with one model: job -> baseline -> reduction -> verification -> bundle.

Each step is a function that takes frozen records and returns one.
"""
