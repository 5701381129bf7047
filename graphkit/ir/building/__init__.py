"""Ways to add nodes: the builder, control flow, wiring by name and copying."""
