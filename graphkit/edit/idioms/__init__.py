"""Recognises what exporters spell out in elementary operators, once for passes and providers alike.

Each module finds one idiom and describes it in a record. Whether to act on it is for the caller to
say. A recogniser takes `facts`, what may be trusted of each value, and changes nothing.
"""
