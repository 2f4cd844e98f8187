"""From the text of formulas to the columns of a design."""
