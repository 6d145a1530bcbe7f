"""PyTorch's exported programs.

A program is kept as plain data (module.py), which is edited without torch (editing.py) and printed as a
Python script (script.py). Only the code in server/ imports torch, in a process of its own (client.py).
"""
