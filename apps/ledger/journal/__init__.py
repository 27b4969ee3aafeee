"""A run as its executor sees it: the steps already recorded, and recording new ones."""
