"""Tools that clients run themselves: their names, their settings, the inventory and their targets."""
