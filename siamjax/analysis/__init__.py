"""Motion measured from tracks: velocity, acceleration and path length, and their plot."""
