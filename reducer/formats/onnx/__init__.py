"""ONNX programs, edited as protobufs.

The search takes nothing through another representation: a round trip rewrites how tensors are stored, and
some bugs depend on that.
"""
