"""What a session keeps of its model, and how it is copied out."""
