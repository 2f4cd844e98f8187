"""From the text of formulas to columns: parsing, evaluating, learning on some rows, and patsy designs."""
