"""What the rest of graphkit may do to graphs beyond their public methods."""
