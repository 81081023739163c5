"""What an assisted drain adds to a drain's activities: `record` keeps its marks, and `move_round` follows them."""
