"""Attention, with the rotary embedding and the cache of keys and values that precede it."""
