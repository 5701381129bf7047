"""Storage, order and the undo journal."""
