"""One fit: cp, rcp and the optimism are in `one_fit`, and every formula is in `table`."""
