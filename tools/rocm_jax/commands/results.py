"""What `build` and `repair` print."""

import os

from rocm_jax import console, receipts


def show(folder: str, receipt: receipts.Receipt, as_json: bool) -> None:
    paths = [os.path.join(folder, entry.name) for entry in receipt.wheels]
    wheels = [{"path": path, "sha256": entry.sha256, **entry.audit} for path, entry in zip(paths, receipt.wheels)]
    details = {"wheelhouse": folder, "receipt": os.path.join(folder, receipts.NAME), "wheels": wheels}
    console.result(paths, details, as_json)
