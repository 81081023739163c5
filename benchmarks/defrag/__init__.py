"""The benchmark of the defragmentation planner, with the fleets and the exact solver that its tests also use."""
