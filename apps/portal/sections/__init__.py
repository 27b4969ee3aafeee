"""The portal's pages. Each module registers its admin classes when it is imported."""
