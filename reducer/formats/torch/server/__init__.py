"""The code that imports torch. It runs only in the process that client.py starts."""
