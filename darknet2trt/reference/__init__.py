"""The reference implementation: Darknet's arithmetic in NumPy.

It shares no arithmetic with `compiler.lowering`, so that each can check the other.
"""
