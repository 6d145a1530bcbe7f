"""ONNX programs, edited as protobufs.

Nothing passes through another representation: a round trip rewrites how tensors are stored, and some bugs
depend on that.
"""
