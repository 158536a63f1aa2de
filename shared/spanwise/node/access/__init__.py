"""Who may do what at a node, and the record of what they did."""
