"""What pickles hold: plain values under fixed keys, apart from the classes that use them."""
