"""What differs between the releases of Ray that the tests run on."""


def ray_is_nan(column):
    """Older releases have no `is_nan`. There, NaN is what differs from itself."""
    return column.is_nan() if hasattr(column, "is_nan") else column != column
