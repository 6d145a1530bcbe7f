"""MIGraphX, through migraphx-driver."""
