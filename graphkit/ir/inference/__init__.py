"""Works out the types of a graph's values."""
