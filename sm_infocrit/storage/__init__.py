"""What pickles hold: plain values under fixed keys, apart from the classes that use them."""

import importlib
import sys

# Pickles name classes by their modules, so the modules of format 1 stay importable.
for _old, _new in {"formulas.storage": "storage.fits", "formulas.polynomial": "terms.poly"}.items():
    sys.modules[f"sm_infocrit.{_old}"] = importlib.import_module(f"sm_infocrit.{_new}")
