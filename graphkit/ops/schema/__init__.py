"""What operators take and give."""
